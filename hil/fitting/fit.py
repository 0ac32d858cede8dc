"""What the windows say about the unknowns: robust Gauss-Newton, with each start state fitted away."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from hil.fitting.replay import Replay
from hil.stats import Values
from sim_train.learning.advantages import MAD_TO_STD

FREEDOM = 3.0  # of Student's t, which lets a missed contact or a spike count for little
_STEP = 0.05  # of a finite difference, in units of each quantity's own spread
_PROBES, _PROBE_STEP = 3, 0.5
_FLATNESS = 2.0  # a robust loss curves less than its weights say
_LOOSE = 3.0  # spreads, of the prior under which the weights are found


@dataclass(frozen=True)
class Information:
    """The log-likelihood is `pull` x - x `precision` x / 2, with x in `Unknowns.scale` from the nominal."""

    precision: Values
    pull: Values
    overstated: float = 1.0  # the factor by which both were scaled down

    def allowing(self, error: Values) -> "Information":
        """If the fit may be out along this direction, whose length is one standard deviation."""
        along = self.precision @ error
        share = along / (1 + error @ along)
        pull = self.pull - share * (error @ self.pull)
        return Information(self.precision - np.outer(share, along), pull, self.overstated)


class Fit:
    sharpening: Sequence[float] = (
        1.0,
        1.0,
        0.7,
        0.4,
        0.2,
        0.2,
    )  # powers of the misses' scale, towards the noise
    resolution = 0.01  # of an eigenvalue of the precision, scaled to a diagonal of ones

    def __init__(self, replay: Replay) -> None:
        self.replay, self.unknowns = replay, replay.unknowns
        self.shifts = np.zeros((len(replay.windows), len(replay.states.doubts)))
        self.move(self.unknowns.nominal)

    def settle(self, doubts: Sequence[int], rounds: int) -> None:
        """Fit these parts of each window's start state."""
        for _ in range(rounds * bool(doubts)):
            slopes = self._state_slopes(doubts)
            weighted = slopes * _weights(self.misses, np.square(miss_scale(self.misses))).reshape(
                len(slopes), 1, -1
            )
            pull = _times(weighted, self.misses.reshape(len(slopes), -1)) - self.shifts[:, doubts]
            step = np.zeros_like(self.shifts)
            step[:, doubts] = _times(np.linalg.inv(weighted @ slopes.mT + np.eye(len(doubts))), pull)
            self._try(self.shifts + step, self.shifts + step / 3)

    def settle_start(self) -> None:
        """First what no sensor reads, which decides the contacts, and then all of it."""
        self.settle(self.replay.states.unmeasured, 3)
        self.settle(range(self.shifts.shape[1]), 1)

    def move(self, values: Values) -> None:
        self.values = np.maximum(values, self.unknowns.least)
        self.replay.stand(self.values)
        self.misses = self.replay.misses(self.values, self.shifts)

    def information(self) -> Information:
        """From slopes taken at the present values."""
        count, here = len(self.misses), (self.values - self.unknowns.nominal) / self.unknowns.scale
        by_state, by_value = self._state_slopes(range(self.shifts.shape[1])), self._value_slopes()
        # What would be missed at the nominal values and unshifted states, were the robot linear.
        target = self.misses.reshape(count, -1) + here @ by_value + _times(by_state.mT, self.shifts)
        left, roughness = self.misses, self._roughness(by_state, by_value)
        for power in self.sharpening:
            weights = _weights(left, np.square(miss_scale(left) ** power) + roughness).reshape(count, 1, -1)
            weighted = by_state * weights
            to_state = np.linalg.solve(weighted @ by_state.mT + np.eye(by_state.shape[1]), weighted)
            through = by_value * weights - (by_value @ weighted.mT) @ to_state
            precision = np.tensordot(through, by_value, ((0, 2), (0, 2)))
            pull = _times(through, target).sum(0)
            best = np.linalg.solve(precision + np.eye(len(here)) / _LOOSE**2, pull + here / _LOOSE**2)
            rest = target - best @ by_value
            left = (rest - _times(by_state.mT, _times(to_state, rest))).reshape(left.shape)
        # The windows' own scatter says how far the weights overstate what is known.
        scatter = np.square(_times(through, rest)).sum(0) / (precision.diagonal() + 1e-12)
        overstated = _FLATNESS * max(1.0, float(np.median(scatter[self.replay.reach().any(1)])))
        return Information(*resolved(precision / overstated, pull / overstated, self.resolution), overstated)

    def _try(self, *candidates: Values) -> None:
        """Each window keeps whichever shifts fit it best."""
        scale = miss_scale(self.misses)
        for shifts in candidates:
            misses = self.replay.misses(self.values, shifts)
            better = cost(misses / scale) + np.square(shifts).sum(1) < cost(self.misses / scale) + np.square(
                self.shifts
            ).sum(1)
            self.misses[better], self.shifts[better] = misses[better], shifts[better]

    def _roughness(self, by_state: Values, by_value: Values) -> Values:
        """The variance of what the slopes fail to predict. It grows where a contact makes or breaks."""
        if not self.replay.touches:
            return np.zeros(())
        random, unknowns, errors = np.random.default_rng(0), self.unknowns, []
        steps = np.minimum(unknowns.steps, unknowns.scale) * self.replay.reach().any(1)
        for _ in range(_PROBES):
            values = np.maximum(random.normal(self.values, _PROBE_STEP * steps), unknowns.least)
            shifts = random.normal(0, _PROBE_STEP, self.shifts.shape)
            expected = (values - self.values) / unknowns.scale @ by_value + _times(by_state.mT, shifts)
            change = self.misses - self.replay.misses(values, self.shifts + shifts)
            errors.append(change - expected.reshape(change.shape))
        return np.maximum.accumulate(np.square(errors).mean(0), axis=1)

    def _state_slopes(self, doubts: Sequence[int]) -> Values:
        units = np.eye(self.shifts.shape[1])[list(doubts)]
        return np.stack([self._slope(0 * self.values, unit) for unit in units], axis=1)

    def _value_slopes(self) -> Values:
        steps, scale = self.unknowns.steps, self.unknowns.scale
        reach = np.tile(self.replay.reach(), self.misses.shape[1])
        slopes = np.zeros((len(self.misses), *reach.shape))
        for group in _apart(reach):
            together = self._slope(steps * np.isin(range(len(steps)), group), 0 * self.shifts)
            slopes[:, group] = together[:, None] * reach[group]
        return slopes * (scale / steps)[:, None]

    def _slope(self, values: Values, shifts: Values) -> Values:
        """Of what is replayed, (windows, ticks times channels).

        A long step would pass curvature off as knowledge, and the fit would then hardly move.
        """
        stepped = self.replay.misses(self.values + _STEP * values, self.shifts + _STEP * shifts)
        return (self.misses - stepped).reshape(len(stepped), -1) / _STEP


def _apart(reach: NDArray[np.bool_]) -> list[list[int]]:
    """Groups of unknowns that share no channel, as on the legs of a fixed base, and so can share a replay."""
    groups: list[list[int]] = []
    for index in np.flatnonzero(reach.any(1)).tolist():
        if free := next((each for each in groups if not (reach[each] & reach[index]).any()), None):
            free.append(index)
        else:
            groups.append([index])
    return groups


def resolved(precision: Values, pull: Values, resolution: float) -> tuple[Values, Values]:
    """Where several unknowns' effects nearly cancel, what is left is the error of their slopes."""
    size = np.sqrt(precision.diagonal().clip(min=1e-12))
    values, vectors = np.linalg.eigh(precision / np.outer(size, size))
    values, vectors = values[values > resolution], vectors[:, values > resolution]
    axes = vectors * size[:, None]
    return axes * values @ axes.T, axes @ (vectors.T @ (pull / size))


def cost(misses: Values) -> Values:
    """Twice each window's negative log-likelihood."""
    return (FREEDOM + 1) * np.log1p(np.square(misses) / FREEDOM).sum((1, 2))


def miss_scale(misses: Values) -> Values:
    """Each channel's robust standard deviation, and never less than its noise."""
    return np.maximum(1.0, MAD_TO_STD * np.median(np.abs(misses), axis=(0, 1)))


def _weights(misses: Values, variance: Values) -> Values:
    return (FREEDOM + 1) / (FREEDOM * variance + np.square(misses))


def _times(matrices: Values, vectors: Values) -> Values:
    return (matrices @ vectors[..., None])[..., 0]
