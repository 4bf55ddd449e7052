"""The tasks of fine-tuning, one file each."""

from typing import Any, TypeAlias

from maskwright.tasks.labelled.classification import Classification
from maskwright.tasks.labelled.multi_label import MultiLabel
from maskwright.tasks.labelled.multiple_choice import MultipleChoice
from maskwright.tasks.labelled.pronouns import Pronouns
from maskwright.tasks.labelled.question_answering import QuestionAnswering
from maskwright.tasks.labelled.ranking import CandidateRanking
from maskwright.tasks.labelled.regression import Regression
from maskwright.tasks.labelled.similarity import Similarity
from maskwright.tasks.labelled.tagging import Tagging
from maskwright.tasks.labelled.task import LabelledTask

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
