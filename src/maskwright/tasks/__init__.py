"""The tasks of fine-tuning, one file each."""

from typing import Any, TypeAlias

from maskwright.tasks.base import LabelledTask
from maskwright.tasks.classification import Classification
from maskwright.tasks.multi_label import MultiLabel
from maskwright.tasks.multiple_choice import MultipleChoice
from maskwright.tasks.pronouns import Pronouns
from maskwright.tasks.question_answering import QuestionAnswering
from maskwright.tasks.ranking import CandidateRanking
from maskwright.tasks.regression import Regression
from maskwright.tasks.similarity import Similarity
from maskwright.tasks.tagging import Tagging

AnyTask: TypeAlias = LabelledTask[Any, Any]

TASKS: dict[str, type[AnyTask]] = {
    "classification": Classification,
    "multi-label": MultiLabel,
    "regression": Regression,
    "tagging": Tagging,
    "question-answering": QuestionAnswering,
    "multiple-choice": MultipleChoice,
    "ranking": CandidateRanking,
    "pronouns": Pronouns,
    "similarity": Similarity,
}
