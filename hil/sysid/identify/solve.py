"""The likeliest values within their bounds, and how sure each is."""

from dataclasses import dataclass

import numpy as np
from scipy.optimize import lsq_linear

from hil.fitting.fit import Fit, Information, cost, miss_scale
from hil.stats import Values
from hil.sysid.identify.replay import FreeReplay
from sim_train.progress import Progress

_PASSES_IN_THE_AIR, _STEPS_ON_A_FLOOR = 10, (1.0, 1.0, 0.7, 0.5)  # contacts leave no smooth cost to descend
_BACKING_OFF = (1.0, 0.5, 0.2)
_SETTLED = 1.0  # in twice the log-likelihood
_BY_MOTOR, _BY_GAIN = 0.6, 0.38  # shares of the variance of a gain
_DELAY_STEP = 0.01  # s
_FACTORS = ("motor_strength", "kp", "kd", "mass", "inertia", "centre", "contact_friction")


@dataclass(frozen=True)
class Estimate:
    """The two matrices are in units of `widths`. `precision` leaves out the ties between beliefs."""

    values: Values
    widths: Values  # of the beliefs, at these values
    precision: Values
    covariance: Values


class _SmoothFit(Fit):
    sharpening = (1.0, 1.0, 1.0)  # a real robot's misses are the model's, however fine its sensors
    resolution = 1e-3


def solve(replay: FreeReplay, scan_delay: bool, progress: Progress, start: Values | None = None) -> Estimate:
    fit = (Fit if replay.touches else _SmoothFit)(replay)
    if start is not None:
        fit.move(np.where(replay.reach().any(1), start, fit.values))
    if scan_delay:
        _scan_delay(fit)
    fit.settle_start()
    passes = len(_STEPS_ON_A_FLOOR) if replay.touches else _PASSES_IN_THE_AIR
    for done in range(passes):
        progress("Fitting", done / passes, f"{len(replay.windows)} windows")
        information = _without_scale(fit.information(), replay.scaled() * fit.values / fit.unknowns.scale)
        step = _likeliest(fit, information) - fit.values
        if replay.touches:
            fit.move(fit.values + _STEPS_ON_A_FLOOR[done] * step)
            fit.settle_start()
        elif _descend(fit, step, information.overstated) < _SETTLED:
            break
    slope = _surprise(fit)[1]
    learnt = information.precision / np.outer(slope, slope)
    return Estimate(
        fit.values,
        fit.unknowns.scale / slope,
        learnt + np.eye(len(step)),
        np.linalg.inv(learnt + _belief(fit)),
    )


def _without_scale(information: Information, direction: Values) -> Information:
    """Scaling every mass and force alike changes no motion, so what the slopes say of that is their error."""
    along = information.precision @ direction
    if (size := direction @ along) <= 0:
        return information
    pull = information.pull - along * (direction @ information.pull) / size
    return Information(information.precision - np.outer(along, along) / size, pull, information.overstated)


def _belief(fit: Fit) -> Values:
    """Its precision. A weak motor lowers both of its gains, and a wrong unit one gain of every motor."""
    kinds, parts = np.array([(each.kind, each.part) for each in fit.unknowns.all]).T
    gains = np.isin(kinds, ("kp", "kd")) & fit.replay.reach().any(1)
    alike = _BY_MOTOR * (parts[:, None] == parts) + _BY_GAIN * (kinds[:, None] == kinds)
    return np.linalg.inv(np.where(np.eye(len(kinds)), 1.0, alike * np.outer(gains, gains)))


def _surprise(fit: Fit) -> tuple[Values, Values]:
    """How many widths each value lies from its belief, and the slope of that.

    Half of a factor is as surprising as twice it. Otherwise, shrinking them all would excuse any ratio.
    """
    unknowns = fit.unknowns
    is_factor = np.isin([each.kind for each in unknowns.all], _FACTORS) & (unknowns.nominal > 0)
    ratio = np.divide(fit.values, unknowns.nominal, out=np.ones_like(fit.values), where=is_factor)
    away = np.where(is_factor, np.log(ratio) * unknowns.nominal, fit.values - unknowns.nominal)
    return away / unknowns.scale, 1 / ratio


def _scan_delay(fit: Fit) -> None:
    """A delay that is far off has a misleading slope."""
    place, scale = fit.unknowns.places["delay"][0], miss_scale(fit.misses)
    trials = np.tile(fit.values, (int(fit.unknowns.most[place] / _DELAY_STEP), 1))
    trials[:, place] = np.arange(len(trials)) * _DELAY_STEP
    fit.move(min(trials, key=lambda each: cost(fit.replay.misses(each, fit.shifts) / scale).sum()))


def _likeliest(fit: Fit, information: Information) -> Values:
    unknowns, (away, slope) = fit.unknowns, _surprise(fit)
    here = (fit.values - unknowns.nominal) / unknowns.scale
    belief = slope[:, None] * _belief(fit)
    root = np.linalg.cholesky(information.precision + belief * slope)
    bounds = [(each - unknowns.nominal) / unknowns.scale for each in (unknowns.least, unknowns.most)]
    best = lsq_linear(
        root.T,
        np.linalg.solve(root, information.pull + belief @ (slope * here - away)),
        bounds,
        method="bvls",
    ).x
    return np.where(fit.replay.reach().any(1), unknowns.nominal + best * unknowns.scale, unknowns.nominal)


def _descend(fit: Fit, step: Values, overstated: float) -> float:
    """Takes the longest part of the step that helps, and gives the gain."""
    scale, values, shifts = miss_scale(fit.misses), fit.values, fit.shifts.copy()

    def badness() -> float:
        away = _surprise(fit)[0]
        return (cost(fit.misses / scale).sum() + np.square(fit.shifts).sum()) / overstated + away @ _belief(
            fit
        ) @ away

    before = badness()
    for share in (*_BACKING_OFF, 0.0):
        fit.shifts = shifts.copy()
        fit.move(values + share * step)
        fit.settle(range(shifts.shape[1]), int(share > 0))
        if (gain := before - badness()) > 0:
            return gain
    return 0.0
