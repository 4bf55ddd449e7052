"""DistilBERT."""

from maskwright.spec.config import HeadSpec
from maskwright.spec.families.base import OUTPUT_NAMES, Family

# Its dropout is 0.2 beside the encoder's 0.1.
_CLASSIFIER = HeadSpec(dense=True, activation="relu", output_dropout=2)

DISTILBERT = Family(
    name="distilbert",
    class_stem="DistilBert",
    prefix="distilbert.",
    head_names={
        **OUTPUT_NAMES,
        "sentence.dense": "pre_classifier",
        "choice.dense": "pre_classifier",
        "mlm": "vocab_projector",
        "mlm.dense": "vocab_transform",
        "mlm.norm": "vocab_layer_norm",
    },
    decoder="vocab_projector",
    traits={
        "segments": 0,
        "norm_epsilon": 1e-12,
        "attention_output_dropout": "none",
        "sentence_head": _CLASSIFIER,
        "choice_head": _CLASSIFIER,
        "span_head": HeadSpec(),
    },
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
