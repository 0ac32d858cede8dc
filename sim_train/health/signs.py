"""The sign of each way in which training goes wrong. Each gives its evidence, or None.

`recent` is the stretch in question, and `earlier` all that came before it. Every threshold is a ratio, since
losses depend on the reward's scale and a Gaussian's entropy can be negative.
"""

import numpy as np

from sim_train.health.curves import Curve, Curves

_OVERFIT = 2.0  # held-out over training error
_COLLAPSED = 0.3  # the values' spread, over the returns'
_JUMP = 10.0  # times the usual gradient
_NO_NOISE = 0.1  # of the noise at the start, or of an action of 1 if that is less
_FLAT = 0.03  # of the reward
_RHYTHM = 0.3  # of a loss's variance, at one period
_LEAST_CYCLES = 4
_DIP = 0.7  # between two peaks, of the lower one


def overfitting(earlier: Curves, recent: Curves) -> str | None:
    held_out, training = recent.typical("critic/held_out_error"), recent.typical("critic/training_error")
    if not held_out > _OVERFIT * training:
        return None
    return (
        f"The critic's error on new rollouts is {held_out / max(training, 1e-12):.1f} times that on the ones "
        f"that it was fitted to ({held_out:.2g} against {training:.2g})."
    )


def resonance(earlier: Curves, recent: Curves) -> str | None:
    both = Curves([*earlier.rows[-2 * len(recent) :], *recent.rows])
    shares = np.minimum(_spectrum(both["loss/policy"]), _spectrum(both["loss/value"]))[_LEAST_CYCLES:]
    if len(shares) < 2 * _LEAST_CYCLES or not shares.max() > _RHYTHM:
        return None
    peaks = np.mean([_has_two_peaks(each) for each in both.advantages])
    return (
        f"Both losses swing with a period of {len(both) / (_LEAST_CYCLES + shares.argmax()):.1f} updates, "
        f"which holds at least {shares.max():.0%} of the variance of each. The advantages have two peaks "
        f"in {peaks:.0%} of those updates."
    )


def giving_up(earlier: Curves, recent: Curves) -> str | None:
    noise, success = recent.typical("policy/std"), recent.typical("eval/success_rate")
    before = earlier.part(-len(recent), len(earlier)).typical("rollout/reward")
    reward = recent.typical("rollout/reward")
    if not (noise < _NO_NOISE and success < 0.5 and reward - before < _FLAT * abs(before)):
        return None
    return (
        f"The exploration noise is down to {noise:.2g}, the reward has stopped rising ({before:.3g}, then "
        f"{reward:.3g}), and only {success:.0%} of episodes succeed."
    )


def value_collapse(earlier: Curves, recent: Curves) -> str | None:
    spread = recent.typical("critic/value_spread")
    if not spread < _COLLAPSED:
        return None
    return f"The values barely differ between states: their spread is {spread:.0%} of the returns'."


def gradient_blow_up(earlier: Curves, recent: Curves) -> str | None:
    usual, norms = earlier.typical("gradient/policy"), recent["gradient/policy"]
    if not (norms > _JUMP * usual).any():
        return None
    return f"The policy gradient's norm jumped to {np.nanmax(norms):.3g}, from a usual {usual:.3g}."


def _spectrum(values: Curve) -> Curve:
    """The share of the variance within a bin of each frequency, once the trend is taken out."""
    if not np.isfinite(values).all():
        return np.zeros(len(values) // 2 + 1)
    time = np.linspace(-1, 1, len(values))
    power = np.abs(np.fft.rfft(values - np.polyval(np.polyfit(time, values, 2), time))) ** 2
    return np.convolve(power, np.ones(3), "same") / max(power.sum(), 1e-300)


def _has_two_peaks(shares: Curve) -> bool:
    smooth = np.convolve(shares[1:-1], np.ones(3), "valid")  # the outer bins hold the whole tails
    walls = np.minimum(np.maximum.accumulate(smooth), np.maximum.accumulate(smooth[::-1])[::-1])
    return bool(((smooth < _DIP * walls) & (walls > 0.25 * smooth.max())).any())
