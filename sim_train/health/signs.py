"""The sign of each way in which training goes wrong. Each gives its evidence, or None.

`recent` is the stretch in question, and `rest` the rest of the log. Thresholds are ratios, since losses
depend on the reward's scale and a Gaussian's entropy can be negative.
"""

import numpy as np

from sim_train.health.curves import Curve, Curves

_OVERFIT, _OVERFIT_WHILE_FALLING = 2.0, 3.0  # held-out over training error
_TRIFLING, _SMALL = 0.025, 0.25  # held-out errors, as shares of the returns' variance
_OVERFIT_WHILE_SMALL = 4.0  # a good critic of a changing policy reaches 3.5
_STILL_FALLING = 0.6  # of the held-out error over the three stretches before
_COLLAPSED = 0.3  # the values' spread, over the returns'
_JUMP = 10.0  # times the usual gradient
_THROWN = 10.0  # KL of one update; a healthy arm reaches 3
NO_NOISE = 0.15  # of an action of 1
_FLAT = 0.03  # of the reward
_RHYTHM = 0.3  # of a loss's variance, at one period
_LEAST_CYCLES = 4
_DIP = 0.7  # between two peaks, of the lower one


def overfitting(rest: Curves, recent: Curves) -> str | None:
    held_out, training = recent.typical("critic/held_out_error"), recent.typical("critic/training_error")
    # While the values are still on their way, each rollout teaches something new, and the error falls.
    before = rest.part(-3 * len(recent), len(rest)).typical("critic/held_out_error")
    ratio = _OVERFIT if held_out > _STILL_FALLING * before else _OVERFIT_WHILE_FALLING
    if held_out < _SMALL:
        ratio = _OVERFIT_WHILE_SMALL
    if not held_out > max(ratio * training, _TRIFLING):
        return None
    return (
        f"The critic's error on new rollouts is {held_out / max(training, 1e-12):.1f} times that on the ones "
        f"that it was fitted to ({held_out:.2g} against {training:.2g})."
    )


def resonance(rest: Curves, recent: Curves) -> str | None:
    both = Curves([*rest.rows[len(rest) // 2 :], *recent.rows])
    shares = np.minimum(_spectrum(both["loss/policy"]), _spectrum(both["loss/value"]))[_LEAST_CYCLES:]
    by_chance = 3 / (len(both) / 2)  # three bins of a flat spectrum
    if len(shares) < 2 * _LEAST_CYCLES or not shares.max() > max(_RHYTHM, 3 * by_chance):
        return None
    peaks = np.mean([_has_two_peaks(each) for each in both.advantages])
    return (
        f"Both losses swing with a period of {len(both) / (_LEAST_CYCLES + shares.argmax()):.1f} updates, "
        f"which holds at least {shares.max():.0%} of the variance of each. The advantages have two peaks "
        f"in {peaks:.0%} of those updates."
    )


def giving_up(rest: Curves, recent: Curves) -> str | None:
    noise, success = recent.typical("policy/std"), recent.typical("eval/success_rate")
    before = rest.part(-len(recent), len(rest)).typical("rollout/reward")
    reward = recent.typical("rollout/reward")
    chance = max(_FLAT * abs(before), float(np.std(recent["rollout/reward"])))
    if not (noise < NO_NOISE and success < 0.5 and reward - before < chance):
        return None
    return (
        f"The exploration noise is down to {noise:.2g}, the reward has stopped rising ({before:.3g}, then "
        f"{reward:.3g}), and only {success:.0%} of episodes succeed."
    )


def value_collapse(rest: Curves, recent: Curves) -> str | None:
    spread = recent.typical("critic/value_spread")
    if not spread < _COLLAPSED:
        return None
    return f"The values barely differ between states: their spread is {spread:.0%} of the returns'."


def gradient_blow_up(rest: Curves, recent: Curves) -> str | None:
    # One fall is enough to jolt a gradient, and clipping absorbs that. It has to stay high, or do harm.
    thrown = recent["policy/kl"].max() > _THROWN
    if not thrown and recent["steps"][0] < rest["steps"][0]:  # an untrained critic's is high, and then falls
        return None
    for name in ("policy", "value"):
        norm = recent[f"gradient/{name}"].max() if thrown else recent.typical(f"gradient/{name}")
        if norm > _JUMP * (usual := rest.typical(f"gradient/{name}")):
            return f"The {name} gradient's norm jumped to {norm:.3g}, from a usual {usual:.3g}."
    return None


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
