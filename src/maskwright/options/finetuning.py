"""The options of the commands that read labelled data, declared as in `options`."""

from collections.abc import Sequence
from typing import Annotated, TypedDict

from maskwright.options.inference import DeviceOptions, LengthOptions, TextsOptions
from maskwright.options.pretraining import ComputeOptions, MaskOptions, StudentOptions
from maskwright.storage import PathLike


class TableOptions(TextsOptions, total=False):
    """Reading the data: what is left out is found"""

    text_pair: Annotated[Sequence[str], "The column of a pair's second text, or of a passage."]
    choices: Annotated[Sequence[str], "The column with a list of options, or one for each option."]


class LabelOptions(TypedDict, total=False):
    """Labels"""

    label: Annotated[Sequence[str], "The label column. Repeat for a 0-or-1 column a label."]
    label_separator: Annotated[str, "What stands between several labels in one cell."]
    decimal: Annotated[str, "The decimal mark of numeric labels: point or comma."]
    group: Annotated[str, "A column, such as a patient, whose rows are kept together."]
    skip_bad: Annotated[bool, "Skip and count malformed rows, instead of stopping."]
    tune_threshold: Annotated[bool, "Use the threshold with the best F1 on the scored rows."]


class DecisionOptions(LengthOptions, total=False):
    """Decisions"""

    stride: Annotated[int, "Tokens between the starts of windows, for tags and answers."]
    positive: Annotated[str, "Of two labels, the one that F1 and the threshold are about."]
    threshold: Annotated[float, "Say yes, or that there is no answer, above this score."]


class UseOptions(DecisionOptions, DeviceOptions, total=False):
    pass


class TuningOptions(TypedDict, total=False):
    """Training"""

    epochs: Annotated[float, "The most passes over the data. Default by task and size."]
    steps: Annotated[int, "A budget in updates, instead of --epochs."]
    batch_size: Annotated[int, "Examples in one update. It is split to fit memory."]
    lr: Annotated[float, "The peak learning rate. Default by the model's size and the batch."]
    patience: Annotated[int, "Stop after so many evaluations with no new best. 0 never does."]
    metric: Annotated[str, "The validation score that chooses the best epoch."]
    class_weights: Annotated[bool, "Weigh the loss so that every class counts the same."]
    seed: Annotated[int, "Decides the new head, order, masks and dropout. Default 0."]
    warmup: Annotated[float, "The share of the budget over which the rate rises. Default 0.06."]
    decay: Annotated[float, "The last share of the budget, over which the rate falls to 0."]
    dropout: Annotated[float, "Dropout, in attention too. Default: the model's own."]
    weight_decay: Annotated[float, "AdamW's. Default 0.1, and 0.01 for answers and similarity."]
    beta1: Annotated[float, "AdamW's. Default 0.9."]
    beta2: Annotated[float, "AdamW's. Default 0.98."]
    epsilon: Annotated[float, "AdamW's. Default 1e-6."]
    clip: Annotated[float, "Clip the gradient to this norm. Default none."]
    eval_every: Annotated[int, "Steps between evaluations. Default: an epoch's."]
    save_every: Annotated[int, "Steps between checkpoints, beside those by time."]
    save_minutes: Annotated[float, "The most minutes between checkpoints. Default 10."]
    keep_checkpoints: Annotated[int, "How many to keep, beside the best. Default 1."]


class StageOptions(TypedDict, total=False):
    """Masking"""

    mask_when: Annotated[str, "before (the default) or beside the task's loss."]
    mask_epochs: Annotated[float, "The length of a first stage with masking. Default 3 before."]
    mask_lr: Annotated[float, "That stage's peak rate. Default --lr."]
    typhoon_reading: Annotated[
        str, "Score tokens by the masked loss (a) or the task's (b, b-signed)."
    ]


class PronounOptions(TypedDict, total=False):
    """Pronouns"""

    pronoun_loss: Annotated[str, "cross-entropy (the default) or margin."]
    margin: Annotated[float, "The lead that the margin loss asks for. Default 0."]
    margin_weight: Annotated[float, "The weight of falling short of it. Default 1."]


class FinetuneOptions(
    TableOptions,
    LabelOptions,
    UseOptions,
    TuningOptions,
    ComputeOptions,
    MaskOptions,
    StageOptions,
    PronounOptions,
    StudentOptions,
    total=False,
):
    """What to learn"""

    task: Annotated[
        str,
        "classification, multi-label, regression, tagging, question-answering, "
        "multiple-choice, ranking, pronouns or similarity. Default: found from the data.",
    ]
    valid: Annotated[PathLike, "Validation data. By default rows of DATA are held out."]
    valid_share: Annotated[float, "The share to hold out. Default 0.1, up to 2,000 rows."]
    split_seed: Annotated[int, "Decides which rows are held out. Default 0."]


class PredictOptions(TableOptions, UseOptions, total=False):
    """Pronouns"""

    task: Annotated[str, "pronouns, to use a masked language model on them as it is."]
    wnli: Annotated[PathLike, "WNLI's test.tsv, to write WSC's predictions into a GLUE archive."]


class EvaluateOptions(TableOptions, LabelOptions, UseOptions, total=False):
    """What to score"""

    task: Annotated[str, "pronouns, to score a masked language model on them as it is."]
    documents: Annotated[str, "What a document is in plain text: auto, file, blank-line or line."]
