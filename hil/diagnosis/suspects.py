"""Which faults a fit calls for, beyond what a healthy robot may differ by. Linear algebra, with no physics.

Everything is in units of `Unknowns.scale` from the nominal robot, but a fault's size is physical.
"""

from dataclasses import dataclass

import numpy as np

from hil.faults.catalogue import KINDS
from hil.fitting.fit import Information
from hil.fitting.unknowns import CONTACT_TIME, LACKS, STRETCH, Unknowns
from hil.stats import Values

FALSE_ALARMS = 0.01  # the share of healthy robots with any suspect past its threshold
_DRAWS, _TAILS = 20_000, (0.02, 0.002)
_STEEPEST = 0.1  # standard deviations between those two
_RARELY_LACKS = 30  # times fewer false alarms are spent on what the model may lack, which is gross or nothing
_BLURRED = 0.04  # the spread of an encoder's scale, past which the fit's leaning to small paths decides it
_ROUNDING = 1e-9  # with less precision than this, a score is one rounding error over another
MOST_FAULTS = 3
_FREE = 100.0  # the spread that a found fault is allowed
_SHARED_ERROR = 0.5  # of the simulator's error, the share of the variance that is the same on every joint


@dataclass(frozen=True)
class Suspect:
    kind: str
    part: str | None  # None is all of them together
    direction: Values

    @property
    def odds(self) -> float:
        """A factor on its score, which decides between look-alikes: heavy bodies are weak motors."""
        return (1.0 if self.kind in KINDS else 0.85) * (1.0 if self.part else 0.98)


@dataclass(frozen=True)
class Finding:
    suspect: Suspect
    size: float  # from what was expected
    spread: float  # its standard deviation
    expected: float  # from the nominal robot
    score: float  # in standard deviations of healthy robots


@dataclass(frozen=True)
class Belief:
    """What a healthy robot is like: anywhere within `reach` of `mean`, give or take `doubt`, a covariance."""

    mean: Values
    reach: Values
    doubt: Values

    @staticmethod
    def of_training(unknowns: Unknowns) -> "Belief":
        return Belief(np.zeros(len(unknowns.all)), unknowns.reach / unknowns.scale, _errors(unknowns))

    @property
    def covariance(self) -> Values:
        return np.diag(self.reach**2 / 3) + self.doubt


class Inquest:
    """Takes the best supported suspect, frees it, and asks again of the rest."""

    def __init__(self, unknowns: Unknowns, information: Information, belief: Belief) -> None:
        self._unknowns, self._belief, self._precision = unknowns, belief, information.precision
        self._pull = information.pull - information.precision @ belief.mean
        self._suspects = _suspects(unknowns)
        self._directions = np.array([each.direction for each in self._suspects])
        self._most_lost = [_most_lost(each, unknowns, belief) for each in self._suspects]
        self._healthy = self._healthy_pulls()
        self._freed: list[int] = []
        while len(self._freed) < MOST_FAULTS and (index := self._likeliest()) is not None:
            self._freed.append(index)
        self.faults = [self._finding(index) for index in self._freed]

    def afterwards(self, next_fit: Unknowns | None = None) -> Belief:
        """What this very robot is now known to be like, to a fit with the errors of `next_fit`."""
        errors = np.maximum(self._unknowns.error, (next_fit or self._unknowns).error)
        covariance = self._covariance(self._freed)
        gain = covariance @ self._marginal(self._freed)
        doubt = covariance - gain @ self._precision @ covariance
        return Belief(
            self._belief.mean + gain @ self._pull,
            0 * self._belief.reach,
            (doubt + doubt.T) / 2 + _errors(self._unknowns.with_errors(errors)),
        )

    def largest(self, kind: str) -> Finding:
        """The suspect of this kind that stands out most, found at fault or not."""
        findings = (self._finding(index) for index, each in enumerate(self._suspects) if each.kind == kind)
        return max(findings, key=lambda each: abs(each.score))

    def _likeliest(self) -> int | None:
        """Ranges are uniform and errors are not, so each suspect's threshold comes from drawn robots."""
        through = self._directions @ self._marginal(self._freed)
        precision = np.einsum("sp,pq,sq->s", through, self._precision, self._directions)
        signed = through @ self._pull / np.sqrt(precision.clip(min=1e-30))
        scores = np.abs(signed.clip(min=-np.sqrt(precision.clip(min=1e-30)) * self._most_lost))
        healthy = np.abs(self._healthy @ through.T) / np.sqrt(precision.clip(min=1e-30))
        # Each tail is followed on at its own rate: one that a range ends falls off far sooner.
        near, far = np.quantile(healthy, 1 - np.array(_TAILS), axis=0)
        far, rate = far.clip(min=1.0), (far - near).clip(min=_STEEPEST)
        # Rarity is in powers of ten. Each kind has the same share of false alarms, however many its parts.
        odds, kinds = [each.odds for each in self._suspects], [each.kind for each in self._suspects]
        parts = np.log10([kinds.count(each) * (_RARELY_LACKS if each in LACKS else 1) for each in kinds])
        scores = scores * odds
        rarity, usual = ((each - far) / rate - parts for each in (scores, healthy * odds))
        scores *= rarity > np.quantile(usual.max(1), 1 - FALSE_ALARMS)
        scores[self._freed] = 0
        scores[precision < _ROUNDING * np.square(self._directions).sum(1)] = 0
        scores[(np.array(kinds) == STRETCH) & (precision < _BLURRED**-2)] = 0
        return int(scores.argmax()) if scores.any() else None

    def _finding(self, index: int) -> Finding:
        suspect, belief = self._suspects[index], self._belief
        direction = suspect.direction
        through = direction @ self._marginal([each for each in self._freed if each != index])
        precision = max(float(through @ self._precision @ direction), 1e-30)
        size, along = float(through @ self._pull) / precision, direction / (direction @ direction)
        own_range = float(np.square(along * belief.reach).sum() / 3)
        spread = max(1 / precision - own_range, 0.0) ** 0.5
        return Finding(suspect, size, spread, float(along @ belief.mean), size * precision**0.5)

    def _covariance(self, freed: list[int]) -> Values:
        units = self._directions[freed] / np.abs(self._directions[freed]).max(1, keepdims=True)
        return self._belief.covariance + _FREE**2 * units.T @ units

    def _marginal(self, freed: list[int]) -> Values:
        """Takes the fit's pull to what is left of it once the belief has absorbed all it can."""
        return np.linalg.inv(np.eye(len(self._pull)) + self._precision @ self._covariance(freed))

    def _healthy_pulls(self) -> Values:
        random, shape = np.random.default_rng(0), (_DRAWS, len(self._pull))
        robots = random.uniform(-1, 1, shape) * self._belief.reach + random.normal(size=shape) @ _root(
            self._belief.doubt
        )
        return robots @ self._precision + random.normal(size=shape) @ _root(self._precision)


def _suspects(unknowns: Unknowns) -> list[Suspect]:
    """Those that are no known fault are there to be blamed in place of one."""
    steps, suspects = np.diag(1 / unknowns.scale), []
    for kind, places in unknowns.places.items():
        if kind != CONTACT_TIME:
            suspects += [Suspect(kind, unknowns.all[place].part, steps[place]) for place in places]
            suspects += [Suspect(kind, None, steps[places].sum(0))] * (len(places) > 1)
    return suspects


def _most_lost(suspect: Suspect, unknowns: Unknowns, belief: Belief) -> float:
    """Less than no friction is the fit's own error. So is less lag, where a healthy robot may have none."""
    own = suspect.direction != 0
    expected = (unknowns.nominal + belief.mean * unknowns.scale)[own]
    if suspect.kind == "friction":
        return max(float(expected.max()), 0.0)
    may_have_none = (expected - (belief.reach * unknowns.scale)[own] <= 1e-9).all()
    return 0.0 if suspect.kind == "motor_lag" and may_have_none else np.inf


def _errors(unknowns: Unknowns) -> Values:
    errors, kinds = unknowns.error / unknowns.scale, np.array([each.kind for each in unknowns.all])
    alike = (kinds == kinds[:, None]) & (kinds != "encoder_offset")
    return np.outer(errors, errors) * (_SHARED_ERROR * alike + np.diag(1 - _SHARED_ERROR * alike.diagonal()))


def _root(covariance: Values) -> Values:
    values, vectors = np.linalg.eigh(covariance)
    return np.sqrt(values.clip(min=0))[:, None] * vectors.T
