"""BERT."""

from maskwright.spec.config import POOLER_HEAD
from maskwright.spec.families.base import OUTPUT_NAMES, Family

BERT = Family(
    name="bert",
    class_stem="Bert",
    prefix="bert.",
    head_names={
        **OUTPUT_NAMES,
        "sentence.dense": "bert.pooler.dense",
        "choice.dense": "bert.pooler.dense",
        "mlm": "cls.predictions",
        "mlm.dense": "cls.predictions.transform.dense",
        "mlm.norm": "cls.predictions.transform.LayerNorm",
        "nsp.pooler": "bert.pooler.dense",
        "nsp.classifier": "cls.seq_relationship",
    },
    decoder="cls.predictions.decoder",
    traits={"segments": 2, "norm_epsilon": 1e-12, "sentence_head": POOLER_HEAD},
)
