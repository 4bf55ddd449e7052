"""What the fast recipe decided and spent, and the run's log that joins its rounds."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from maskwright.finetuning.fast.rounds import Spent
from maskwright.notices import log
from maskwright.spelling import spelt

_RUNNING = "step", "tokens", "epochs", "seconds"


@dataclass
class History:
    decisions: list[str] = field(default_factory=list)
    log: list[dict[str, Any]] = field(default_factory=list)
    _epochs: list[float] = field(
        default_factory=lambda: [0.0]
    )  # at the start, and after each round
    _spent: list[Spent] = field(default_factory=list)

    def say(self, decision: str) -> None:
        log.info(decision)
        self.decisions.append(spelt(decision))

    @property
    def seconds(self) -> float:
        """The time that the rounds have trained for."""
        return 60 * sum(one.progress.minutes for one in self._spent)

    def count(self, spent: Spent) -> None:
        self._spent.append(spent)

    def begin(self, tokens: int, scores: Mapping[str, float], seconds: float) -> None:
        """Logs the start's held-out scores, and the tokens that were read to get them."""
        self.log.append({"step": 0, "tokens": tokens, "epochs": 0} | _held_out(scores, seconds))

    def add(self, folds: Sequence[Spent], scores: Mapping[str, float], seconds: float) -> None:
        """Logs a round's held-out scores, after the steps of its first fold."""
        earlier = self.log[-1]
        for line in folds[0].log:
            self.log.append(line | {name: earlier[name] + line[name] for name in _RUNNING})
        self.log[-1] = self.log[-1] | _held_out(scores, seconds)
        self._epochs.append(self._epochs[-1] + folds[0].progress.epochs)
        self._spent += folds

    def figures(self, rounds: int, frozen_flops: float) -> dict[str, Any]:
        """Returns fields of `Finetuned`, for the model that had so many of the rounds."""
        return {
            "decisions": self.decisions,
            "best_epoch": round(self._epochs[rounds], 6),
            "epochs": round(self._epochs[-1], 6),
            "steps": sum(one.progress.steps for one in self._spent),
            "resumed_from_step": sum(one.resumed_steps for one in self._spent),
            "flops": frozen_flops + sum(one.progress.flops for one in self._spent),
        }


def _held_out(scores: Mapping[str, float], seconds: float) -> dict[str, Any]:
    return {"seconds": round(seconds, 3)} | {f"valid_{name}": one for name, one in scores.items()}
