"""Every option, once: its name, type and help make the flag, the TOML key and the argument.

An option that is left out, or None, takes its default. Nothing heavy is imported here.
"""

from collections.abc import Sequence
from typing import Annotated, TypedDict

from maskwright.storage import PathLike


class ReadOptions(TypedDict, total=False):
    """Reading the corpus"""

    text: Annotated[Sequence[str], "The text column, by name or number. Repeat to join several."]
    documents: Annotated[str, "What a document is in plain text: auto, file, blank-line or line."]
    encoding: Annotated[str, "The files' encoding, where it is not Unicode or Windows-1252."]
    skip_bad: Annotated[bool, "Skip and count malformed documents, instead of stopping."]


class DuplicateOptions(TypedDict, total=False):
    """Reading the corpus"""

    keep_duplicates: Annotated[bool, "Keep every copy of a document that recurs exactly."]


class TokenizerOptions(TypedDict, total=False):
    """A new tokenizer"""

    vocab_size: Annotated[int, "Entries in the vocabulary, special tokens included."]
    kind: Annotated[str, "byte (RoBERTa's BPE) or char (BERT's WordPiece)."]
    nfc: Annotated[bool, "Normalise text to Unicode's NFC."]
    sample_mb: Annotated[float, "The most text to learn from, in MB. Default 100."]


class ShapeOptions(TypedDict, total=False):
    """A new model"""

    size: Annotated[str, "tiny, small, base or large. Default by text and budget."]
    family: Annotated[
        str, "modernbert, roberta, xlm-roberta, bert or distilbert. Default by recipe."
    ]
    layers: Annotated[int, "Transformer layers."]
    width: Annotated[int, "Width of the hidden states."]
    heads: Annotated[int, "Attention heads."]
    ffn_width: Annotated[int, "Width inside the feed-forward block. Default by family."]
    local_window: Annotated[int, "Tokens that ModernBERT's local layers see. Default 128."]
    global_every: Annotated[int, "Every so many of its layers see all the input. Default 3."]
    max_positions: Annotated[int, "The longest input it will take. Default --max-length."]
    start: Annotated[str, "Initial weights: counted, neighbour or usual. Default by recipe."]


class InputOptions(TypedDict, total=False):
    """Inputs"""

    max_length: Annotated[int, "Tokens in an input, special ones included."]
    format: Annotated[
        str, "full-sentences (the default), doc-sentences, segment-pair or sentence-pair."
    ]
    short_share: Annotated[float, "The share of segment pairs that aim at a random shorter length."]


class MaskOptions(TypedDict, total=False):
    """Masking"""

    masking: Annotated[str, "dynamic (the default), static, whole-word, span or typhoon."]
    mask_rate: Annotated[float, "The share of tokens to predict: 0.15 is 15%."]
    mask_rate_end: Annotated[float, "Move the rate to this, linearly over the run."]
    mask_share: Annotated[float, "Of those tokens, the share that becomes the mask. Default 0.8."]
    random_share: Annotated[float, "The share that becomes a random token. Default 0.1."]
    static_copies: Annotated[int, "Static masking's number of fixed copies. Default 10."]
    typhoon_spread: Annotated[float, "How far Typhoon's rates may differ. Default 0.4."]
    typhoon_smoothing: Annotated[float, "The weight of Typhoon's newest score. Default 0.8."]


class BudgetOptions(TypedDict, total=False):
    """Budget: one of these, by default 10 minutes"""

    steps: Annotated[int, "Updates of the weights."]
    tokens: Annotated[int, "Tokens to train on, such as 5e6."]
    epochs: Annotated[float, "Passes over the corpus."]
    minutes: Annotated[float, "Minutes of training; preparing the corpus is not counted."]


class OptimizerOptions(TypedDict, total=False):
    """Optimisation"""

    batch_size: Annotated[int, "Sequences in one update. It is split to fit memory."]
    lr: Annotated[float, "The peak learning rate. Default by recipe, width and batch."]
    embedding_lr: Annotated[float, "The peak rate of the embedding tables. Default by recipe."]
    optimizer: Annotated[str, "adamw, or muon for the layers' matrices. Default by recipe."]
    sampled_words: Annotated[int, "Train against so many sampled tokens, or 0 for all."]
    warmup: Annotated[float, "The share of the budget over which the rate rises. Default 0.06."]
    warmup_steps: Annotated[int, "The warm-up as a number of steps, with --steps."]
    decay: Annotated[float, "The last share of the budget, over which the rate falls to 0."]
    dropout: Annotated[float, "Dropout, in attention too. Default by recipe."]
    weight_decay: Annotated[float, "AdamW's; biases and norms are exempt. Default 0.01."]
    beta1: Annotated[float, "AdamW's. Default 0.9."]
    beta2: Annotated[float, "AdamW's. Default 0.98."]
    epsilon: Annotated[float, "AdamW's. Default 1e-6."]
    clip: Annotated[float, "Clip the gradient to this norm. Default none."]
    seed: Annotated[int, "Decides initial weights, order, masks and dropout. Default 0."]


class ComputeOptions(TypedDict, total=False):
    """Computing"""

    micro_batch_tokens: Annotated[int, "Tokens computed at once. Lower it to save memory."]
    checkpoint_activations: Annotated[bool, "Compute each layer twice, to need far less memory."]
    precision: Annotated[str, "auto (the default), fp32, bf16 or fp16. auto is fp32 on a CPU."]
    compile: Annotated[bool | None, "Use torch.compile. On by default on a CUDA GPU."]


class RunOptions(TypedDict, total=False):
    """Running"""

    eval_every: Annotated[int, "Steps between evaluations. Default: up to 20 in a run."]
    save_every: Annotated[int, "Steps between checkpoints, beside those by time."]
    save_minutes: Annotated[float, "The most minutes between checkpoints. Default 10."]
    keep_checkpoints: Annotated[int, "How many to keep, beside the best. Default 2."]
    device: Annotated[str, "auto (the default), cpu, mps, cuda or cuda:N."]


class StudentOptions(TypedDict, total=False):
    """A smaller model"""

    keep_layers: Annotated[int, "Keep only so many of the model's layers, from the bottom."]
    teacher: Annotated[PathLike, "Learn this model's outputs too."]
    teacher_weight: Annotated[float, "The teacher's share of the loss. Default 0.5."]


class PretrainOptions(
    ReadOptions,
    DuplicateOptions,
    TokenizerOptions,
    ShapeOptions,
    InputOptions,
    MaskOptions,
    BudgetOptions,
    OptimizerOptions,
    RunOptions,
    ComputeOptions,
    StudentOptions,
    total=False,
):
    """What to train"""

    from_: Annotated[PathLike, "Go on from this model, run or checkpoint."]
    tokenizer: Annotated[PathLike, "Use this model's tokenizer, instead of training one."]
    recipe: Annotated[str, "fast (the default from scratch) or roberta (the paper's)."]
    nsp: Annotated[bool | None, "Next-sentence prediction. On by default for the pair formats."]
    valid: Annotated[Sequence[PathLike], "Held-out text. By default it is taken from the corpus."]
    weights: Annotated[Sequence[float], "Keep each CORPUS apart, and mix their tokens so: 3,1."]


class PrepareOptions(ReadOptions, DuplicateOptions, total=False):
    """Running"""

    workers: Annotated[int, "Processes that tokenize. Default: one a core, up to 16."]


class TrainTokenizerOptions(ReadOptions, TokenizerOptions, total=False):
    pass


class MasksOptions(ReadOptions, InputOptions, MaskOptions, total=False):
    pass
