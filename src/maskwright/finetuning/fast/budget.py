"""Fitting the fast recipe's work to --minutes."""

import math
from dataclasses import replace

from maskwright.finetuning.clock import Clock
from maskwright.finetuning.fast.schedule import Round, Schedule
from maskwright.finetuning.pace import Pace, pace_of
from maskwright.seeds import Purpose, generator

_SCORING_SHARE, _FEWEST_SCORED = 0.1, 200
_HEAD_SHARES, _SMALLEST_SAMPLE = (0.15, 0.6), 50  # for a head that is a start, or may be the end
_SAFE_SHARE, _FEWEST_STEPS = 0.85, 20
_SAVING_SECONDS, _SAVED_A_SECOND = 1.0, 5e7  # parameters


class Budget:
    """Without --minutes it changes nothing. A resumed run repeats its answers."""

    def __init__(self, schedule: Schedule, clock: Clock, processes: int) -> None:
        self.schedule, self.plan, self.clock, self._pace = schedule, schedule.plan, clock, None
        if self.plan.options.minutes:
            rate, update = clock.choice("pace", lambda: pace_of(self.plan))
            self._pace = Pace(rate * processes, update)

    def scored_rows(self) -> list[int] | None:
        """Returns the held-out examples that there is time to score, or None for all of them."""
        count = len(self.plan.encoded.valid)
        if not self._pace or self.plan.folds or self.plan.task.schema.compares_rows:
            return None
        most = self.clock.choice("scored", lambda: self._readable(_SCORING_SHARE, _FEWEST_SCORED))
        order = generator(self.plan.options.split_seed, Purpose.HELD_OUT).permutation(count)
        return sorted(order[:most].tolist()) if most < count else None

    def sample_size(self) -> int:
        schedule = self.schedule
        is_last = schedule.head_may_suffice or self.plan.options.train_layers == 0
        most = self._readable(_HEAD_SHARES[is_last], _SMALLEST_SAMPLE) if self._pace else math.inf
        return self.clock.choice("sample", lambda: int(min(schedule.sample_size, most)))

    def fitted(self, one: Round, scored: int, owed: float) -> Round | None:
        """Returns the round, cut short if need be, or None if it could do nothing in the time.

        It must leave time to score so many examples, and `owed` seconds for what else remains.
        """
        if not self._pace:
            return one
        plan, pace, fits = self.plan, self._pace, 1 + (self.plan.folds or 0)
        saving = _SAVING_SECONDS + (fits + 1) * plan.config.parameters / _SAVED_A_SECOND
        left = self.clock.left - owed - saving - scored * self.schedule.pass_flops / pace.flops
        seconds = self.schedule.seconds(one, pace)
        if fits * seconds <= _SAFE_SHARE * left:
            return one
        steps = one.epochs * plan.encoded.epoch_size / one.batch_size * left / fits / seconds
        return replace(one, minutes=0.95 * left / fits / 60) if steps >= _FEWEST_STEPS else None

    def _readable(self, share: float, fewest: int) -> int:
        assert self._pace
        return max(
            fewest, int(share * self.clock.left * self._pace.flops / self.schedule.pass_flops)
        )
