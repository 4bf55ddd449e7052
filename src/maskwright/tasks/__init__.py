"""The fine-tuning tasks, one per file."""

from maskwright.errors import require_choice
from maskwright.tasks.base import AnyTask
from maskwright.tasks.classification import Classification
from maskwright.tasks.multi_label import MultiLabel
from maskwright.tasks.multiple_choice import MultipleChoice
from maskwright.tasks.pronouns import Pronouns
from maskwright.tasks.question_answering import QuestionAnswering
from maskwright.tasks.ranking import CandidateRanking
from maskwright.tasks.regression import Regression
from maskwright.tasks.similarity import Similarity
from maskwright.tasks.tagging import Tagging

# If several tasks fit a table's labels or a public model's head, the first one wins.
TASKS: dict[str, type[AnyTask]] = {
    kind.name: kind
    for kind in (
        Classification,
        MultiLabel,
        Regression,
        Tagging,
        QuestionAnswering,
        MultipleChoice,
        CandidateRanking,
        Pronouns,
        Similarity,
    )
}


def task_named(name: str) -> type[AnyTask]:
    name = next((kind.name for kind in TASKS.values() if name in kind.aliases), name)
    require_choice("task", name, TASKS)
    return TASKS[name]
