"""The statistics that a robot is judged on: what each means, and how its episodes are pooled."""

from dataclasses import dataclass

import numpy as np

from deploy.contract import MonitorContract
from deploy.engine import Floats
from hil.ranking import Values

_SMALLEST = 1e-12
_RELATIVE_FLOOR = 0.02


@dataclass(frozen=True)
class Statistic:
    label: str
    meaning: str
    unit: str = ""
    ratio: bool = False  # positive and spread over decades: pooled by geometric mean, ranked by logarithm
    share: bool = False

    def pool(self, values: Floats) -> Values:
        """Over the last axis, which is the episodes."""
        return self.unscaled(self.scaled(values.astype(np.float64)).mean(-1))

    def scaled(self, values: Values) -> Values:
        return np.log(np.maximum(values, _SMALLEST)) if self.ratio else values

    def unscaled(self, values: Values) -> Values:
        return np.exp(values) if self.ratio else values

    def floor(self, typical: float) -> float:
        """The smallest spread to assume, so that simulated robots that agree exactly make no hair trigger."""
        return _RELATIVE_FLOOR if self.ratio or self.share else max(_RELATIVE_FLOOR * abs(typical), 1e-6)


GENERAL = {
    "value_loss": Statistic("Value loss", "How far the monitor's interval is from what followed", ratio=True),
    "td_residual": Statistic("TD residual", "Squared surprise of the monitor at each step", ratio=True),
    "policy_loss": Statistic("Policy loss", "Above zero, steps turn out worse than in simulation"),
    "coverage": Statistic("Interval coverage", "Share of returns inside the monitor's interval", share=True),
    "interval_width": Statistic("Interval width", "How unsure the monitor is", ratio=True),
    "return": Statistic("Return", "Sum of the rewards that the robot can measure"),
    "success": Statistic("Success", "Share of episodes that met the task's bounds", share=True),
    "command_jitter": Statistic("Command jitter", "Mean change of the action from tick to tick", ratio=True),
}


def statistics_of(monitor: MonitorContract) -> dict[str, Statistic]:
    results = {
        f"result/{name}": Statistic(
            name.replace("_", " ").capitalize(), "A physical result of the task", metric.unit
        )
        for name, metric in monitor.metrics.items()
    }
    return GENERAL | results
