"""The statistics that a robot is judged on: what each means, and how its episodes are pooled."""

import math
from dataclasses import dataclass

import numpy as np
from scipy import special

from deploy.bundle.contract import MonitorContract
from firmware_bridge.state import Floats
from hil.stats import OUTLIER, OUTSIDE_THE_INTERVAL, Values

_LOG_FLOOR = 1e-12  # smaller values are raised to this before their logarithm is taken
SHARE_EFFECT = 0.15  # the smallest change of a share, such as success, that matters
_RATIO_EFFECT = math.log(1.25)  # the same of a ratio, such as a loss
_RELATIVE_EFFECT = 0.1  # and of any other statistic, as a share of its value


@dataclass(frozen=True)
class Statistic:
    """One number that each episode gives, such as a loss or a physical result."""

    label: str
    meaning: str
    unit: str = ""
    logarithmic: bool = False  # positive and spread over decades, so pooled and tested as a logarithm
    share: bool = False  # between 0 and 1, and shown as a percentage
    physical: bool = False  # it means the same for any policy
    better: int = 0  # the sign of a change for the better, where one is known
    bound: float = 0.0  # the task's limit on it for success
    smallest_change: float | None = None  # that matters; a logarithm if it is `logarithmic`

    @property
    def noun(self) -> str:
        """Its label within a sentence: in lower case, unless it begins with an acronym."""
        return self.label if self.label[1:2].isupper() else self.label.lower()

    def formatted(self, value: float) -> str:
        """Format a value with its unit."""
        if self.share:
            return f"{value:.0%}"
        return (f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.3g}") + f" {self.unit}".rstrip()

    def pool(self, values: Floats) -> Values:
        """Average over the last axis, which is the episodes. A logarithmic one's mean is geometric."""
        return self.unscaled(self.scaled(values.astype(np.float64)).mean(-1))

    def interval(self, values: Floats) -> tuple[float, float] | None:
        """Give the 90% interval of the pooled value of some episodes, or None if there is only one."""
        scaled = self.scaled(values.astype(np.float64))
        if len(scaled) < 2:
            return None
        quantile = special.stdtrit(len(scaled) - 1, 1 - OUTSIDE_THE_INTERVAL / 2)
        half_width = quantile * scaled.std(ddof=1) / math.sqrt(len(scaled))
        ends = self.unscaled(scaled.mean() + np.array([-half_width, half_width]))
        low, high = (ends.clip(0, 1) if self.share else ends).tolist()
        return low, high

    def scaled(self, values: Values) -> Values:
        """Return values on the scale on which they are tested: linear or logarithmic."""
        return np.log(np.maximum(values, _LOG_FLOOR)) if self.logarithmic else values

    def unscaled(self, values: Values) -> Values:
        """Undo `scaled`."""
        return np.exp(values) if self.logarithmic else values

    def least_std(self, typical: float) -> float:
        """The smallest spread to assume, so that a difference that does not matter is never an outlier."""
        return self.smallest(typical) / OUTLIER

    def smallest(self, typical: float) -> float:
        """The smallest difference that matters, once scaled."""
        if self.smallest_change or self.logarithmic:
            return self.smallest_change or _RATIO_EFFECT
        return max(_RELATIVE_EFFECT * max(abs(typical), abs(self.bound)), 1e-6)


GENERAL = {
    "value_loss": Statistic(
        "Value loss", "How far the monitor's interval is from what followed", logarithmic=True
    ),
    "td_residual": Statistic("TD residual", "Squared surprise of the monitor at each step", logarithmic=True),
    "policy_loss": Statistic(
        "Policy loss",
        "PPO's surrogate loss on the monitor's advantages. Above zero, steps turn out worse than simulated",
        smallest_change=0.25,
    ),
    "coverage": Statistic(
        "Interval coverage",
        "Share of returns inside the monitor's interval",
        share=True,
        smallest_change=SHARE_EFFECT,
    ),
    "interval_width": Statistic("Interval width", "How unsure the monitor is", logarithmic=True),
    "return": Statistic("Return", "Sum of the rewards that the robot can measure", physical=True, better=1),
    "success": Statistic(
        "Success",
        "Share of episodes that met the task's bounds",
        share=True,
        physical=True,
        better=1,
        smallest_change=SHARE_EFFECT,
    ),
    "command_jitter": Statistic(
        "Command jitter", "Mean change of the action from tick to tick", logarithmic=True
    ),
}


def statistics_of(monitor: MonitorContract) -> dict[str, Statistic]:
    """Return the general statistics, and one named "result/NAME" for each of the task's metrics."""
    results = {
        f"result/{name}": Statistic(
            name.replace("_", " ").capitalize(),
            "A physical result of the task",
            metric.unit,
            physical=True,
            better=(metric.at_least is not None) - (metric.at_most is not None),
            bound=metric.at_most or metric.at_least or 0.0,
        )
        for name, metric in monitor.metrics.items()
    }
    return GENERAL | results
