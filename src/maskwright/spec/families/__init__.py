"""The model families, by `model_type`."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from maskwright.errors import InputError
from maskwright.spec.families.base import Family
from maskwright.spec.families.modernbert import MODERNBERT

_OUTPUTS = {
    "sentence.out": "classifier",
    "choice.out": "classifier",
    "token.out": "classifier",
    "span.out": "qa_outputs",
}
_ROBERTA = Family(
    name="roberta",
    class_stem="Roberta",
    prefix="roberta.",
    head_names={
        **_OUTPUTS,
        "mlm": "lm_head",
        "mlm.dense": "lm_head.dense",
        "mlm.norm": "lm_head.layer_norm",
        "sentence.dense": "classifier.dense",
        "sentence.out": "classifier.out_proj",
        "choice.dense": "roberta.pooler.dense",
    },
    decoder="lm_head.decoder",
    traits={"segments": 1, "norm_epsilon": 1e-5, "head_activation": "gelu"},
    positions_follow_pad=True,
    tokenizer_kind="byte",
)
_BERT = Family(
    name="bert",
    class_stem="Bert",
    prefix="bert.",
    head_names={
        **_OUTPUTS,
        "sentence.dense": "bert.pooler.dense",
        "choice.dense": "bert.pooler.dense",
        "mlm": "cls.predictions",
        "mlm.dense": "cls.predictions.transform.dense",
        "mlm.norm": "cls.predictions.transform.LayerNorm",
        "nsp.pooler": "bert.pooler.dense",
        "nsp.classifier": "cls.seq_relationship",
    },
    decoder="cls.predictions.decoder",
    traits={"segments": 2, "norm_epsilon": 1e-12},
)
_DISTILBERT = Family(
    name="distilbert",
    class_stem="DistilBert",
    prefix="distilbert.",
    head_names={
        **_OUTPUTS,
        "sentence.dense": "pre_classifier",
        "choice.dense": "pre_classifier",
        "mlm": "vocab_projector",
        "mlm.dense": "vocab_transform",
        "mlm.norm": "vocab_layer_norm",
    },
    decoder="vocab_projector",
    traits={"segments": 0, "norm_epsilon": 1e-12, "drops_attention_output": False},
    config_keys={
        "layers": "n_layers",
        "width": "dim",
        "heads": "n_heads",
        "ffn_width": "hidden_dim",
        "activation": "activation",
        "dropout": "dropout",
        "attention_dropout": "attention_dropout",
    },
    derived_keys={"sentence_dropout": "seq_classif_dropout", "dropout": "qa_dropout"},
    layer_stem="transformer.layer",
    layer_names={
        "query": "attention.q_lin",
        "key": "attention.k_lin",
        "value": "attention.v_lin",
        "attention_out": "attention.out_lin",
        "attention_norm": "sa_layer_norm",
        "ffn_in": "ffn.lin1",
        "ffn_out": "ffn.lin2",
        "ffn_norm": "output_layer_norm",
    },
)
FAMILIES = {
    "roberta": _ROBERTA,
    "xlm-roberta": replace(_ROBERTA, name="xlm-roberta", class_stem="XLMRoberta"),
    "bert": _BERT,
    "distilbert": _DISTILBERT,
    "modernbert": MODERNBERT,
}


def family_of(theirs: Mapping[str, Any]) -> Family:
    name = theirs.get("model_type")
    if not isinstance(name, str) or name not in FAMILIES:
        raise InputError(
            f"the architecture {name!r} is not supported; Maskwright reads {', '.join(FAMILIES)}"
        )
    return FAMILIES[name]
