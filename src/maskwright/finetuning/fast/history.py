"""What the fast recipe decided and spent, and the run's log that joins its rounds."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from maskwright.finetuning.fast.rounds import Spent
from maskwright.notices import log
from maskwright.spelling import spelt


@dataclass
class History:
    decisions: list[str] = field(default_factory=list)
    log: list[dict[str, Any]] = field(default_factory=list)
    _epochs: list[float] = field(default_factory=list)  # at the start, and after each round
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

    def add(self, folds: Sequence[Spent], scores: Mapping[str, float], seconds: float) -> None:
        """Logs a round's held-out scores, after the steps of its first fold."""
        earlier = self.log[-1] if self.log else {"step": 0, "tokens": 0, "epochs": 0, "seconds": 0}
        for line in folds[0].log if folds else ():
            sums = {
                name: earlier[name] + line[name] for name in ("step", "tokens", "epochs", "seconds")
            }
            self.log.append(line | sums)
        self._epochs.append(self._epochs[-1] + folds[0].progress.epochs if folds else 0.0)
        self._spent += folds
        last = self.log.pop() if folds and folds[0].log else earlier
        held_out = {f"valid_{name}": score for name, score in scores.items()}
        self.log.append(last | {"seconds": round(seconds, 3)} | held_out)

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
