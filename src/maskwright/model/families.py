"""Model families: how each names its settings and weights in a Hugging Face folder."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from maskwright.errors import InputError, require
from maskwright.model.config import EncoderConfig

_LAYER = re.compile(r"encoder\.layers\.(\d+)\.(.+)")

_BERT_KEYS = {
    "layers": "num_hidden_layers",
    "width": "hidden_size",
    "heads": "num_attention_heads",
    "ffn_width": "intermediate_size",
    "activation": "hidden_act",
    "dropout": "hidden_dropout_prob",
    "attention_dropout": "attention_probs_dropout_prob",
    "norm_epsilon": "layer_norm_eps",
    "segments": "type_vocab_size",
}
_BERT_LAYER = {
    "query": "attention.self.query",
    "key": "attention.self.key",
    "value": "attention.self.value",
    "attention_out": "attention.output.dense",
    "attention_norm": "attention.output.LayerNorm",
    "ffn_in": "intermediate.dense",
    "ffn_out": "output.dense",
    "ffn_norm": "output.LayerNorm",
}
_EMBEDDINGS = {
    "encoder.embeddings.words": "embeddings.word_embeddings",
    "encoder.embeddings.positions": "embeddings.position_embeddings",
    "encoder.embeddings.segments": "embeddings.token_type_embeddings",
    "encoder.embeddings.norm": "embeddings.LayerNorm",
}
_OUTPUTS = {
    "sentence.out": "classifier",
    "choice.out": "classifier",
    "token.out": "classifier",
    "span.out": "qa_outputs",
}
# What transformers takes for a key that config.json leaves out.
_UNSTATED = {"norm_epsilon": 1e-12, "segments": 2}
# Keys whose other values ask for a computation that this encoder does not do.
_ASSUMED = {"position_embedding_type": "absolute", "is_decoder": False, "tie_word_embeddings": True}


@dataclass(frozen=True)
class Family:
    name: str
    class_stem: str
    prefix: str
    head_names: Mapping[str, str]  # ours to theirs, as are the other tables
    decoder: str  # where a file may keep its second copy of the word table and the output bias
    traits: Mapping[str, Any]  # of a new model, and of any model where no key states them
    config_keys: Mapping[str, str] = field(default_factory=lambda: _BERT_KEYS)
    derived_keys: Mapping[str, str] = field(default_factory=dict)  # written, and never read
    layer_stem: str = "encoder.layer"
    layer_names: Mapping[str, str] = field(default_factory=lambda: _BERT_LAYER)
    positions_follow_pad: bool = False
    tokenizer_kind: str = "char"  # what a new model gets

    def configure(self, **settings: Any) -> EncoderConfig:
        pad_id = settings.setdefault("pad_id", int(self.positions_follow_pad))
        return EncoderConfig(
            family=self.name,
            first_position=self._first_position(pad_id),
            **{"head_activation": settings.get("activation", "gelu"), **self.traits, **settings},
        )

    def with_vocabulary(self, config: EncoderConfig, size: int, pad_id: int) -> EncoderConfig:
        first = self._first_position(pad_id)
        return replace(config, vocab_size=size, pad_id=pad_id, first_position=first)

    def _first_position(self, pad_id: int) -> int:
        return pad_id + 1 if self.positions_follow_pad else 0

    def read_config(self, theirs: Mapping[str, Any]) -> EncoderConfig:
        for key, value in _ASSUMED.items():
            require(theirs.get(key, value) == value, f"{key} = {theirs.get(key)} is not supported")
        keys = {**self.config_keys, "vocab_size": "vocab_size", "pad_id": "pad_token_id"}
        keys["max_positions"] = "max_position_embeddings"
        for ours in ("vocab_size", "layers", "width", "heads", "ffn_width", "max_positions"):
            require(isinstance(theirs.get(keys[ours]), int), f"{keys[ours]} is missing")
        stated = {ours: theirs[key] for ours, key in keys.items() if theirs.get(key) is not None}
        config = self.configure(**{k: v for k, v in _UNSTATED.items() if k in keys} | stated)
        return replace(config, max_positions=config.max_positions - config.first_position)

    def write_config(self, config: EncoderConfig, architecture: str) -> dict[str, Any]:
        return {
            "architectures": [self.class_stem + architecture],
            "model_type": self.name,
            "vocab_size": config.vocab_size,
            "max_position_embeddings": config.first_position + config.max_positions,
            **{theirs: getattr(config, ours) for ours, theirs in self.config_keys.items()},
            **{theirs: getattr(config, ours) for ours, theirs in self.derived_keys.items()},
            "pad_token_id": config.pad_id,
            "initializer_range": 0.02,
            "dtype": "float32",
        }

    def weight_name(self, ours: str) -> str | None:
        """None for a head that transformers lacks in this family."""
        module, leaf = ours.rsplit(".", 1)
        if layer := _LAYER.fullmatch(module):
            return f"{self.prefix}{self.layer_stem}.{layer[1]}.{self.layer_names[layer[2]]}.{leaf}"
        if module in _EMBEDDINGS:
            return f"{self.prefix}{_EMBEDDINGS[module]}.{leaf}"
        head = self.head_names.get(module.removeprefix("heads."))
        return head and f"{head}.{leaf}"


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
}


def family_of(theirs: Mapping[str, Any]) -> Family:
    name = theirs.get("model_type")
    if not isinstance(name, str) or name not in FAMILIES:
        raise InputError(
            f"the architecture {name!r} is not supported; Maskwright reads {', '.join(FAMILIES)}"
        )
    return FAMILIES[name]
