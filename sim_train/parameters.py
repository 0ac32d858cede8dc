"""What differs from one simulated robot to the next."""

import torch
from torch import Tensor

from sim_train.physics.model import Model


class Parameters:
    """One row a robot. `parameters[name]` is a live (robots, width) view of one uncertain quantity.

    The names are those of `Uncertainty`, and `bias:SENSOR`. Values are factors on the model, or absolute,
    so drawing again never compounds. Rows start as the nominal robot.
    """

    def __init__(self, model: Model, count: int) -> None:
        robot = model.scene.robot
        joints, motors = len(robot.joints), len(robot.actuators)
        widths = dict.fromkeys(("friction", "damping", "encoder_offset"), joints)
        widths |= dict.fromkeys(("kp", "kd", "motor_strength", "motor_speed", "motor_lag"), motors)
        widths["mass"] = model.mj.nbody - 1
        table = {name: [bounds] * widths.get(name, 1) for name, bounds in robot.uncertainty}
        table |= {f"bias:{name}": [(-each.bias, each.bias)] * 3 for name, each in robot.sensors.items()}

        self._low, self._high = torch.tensor([bounds for rows in table.values() for bounds in rows]).T
        self.values = ((self._low + self._high) / 2).repeat(count, 1)
        views = self.values.split([len(rows) for rows in table.values()], dim=1)
        self._views = dict(zip(table, views, strict=True))
        self._varied = torch.nonzero(self._high > self._low)[:, 0]

    def __getitem__(self, name: str) -> Tensor:
        return self._views[name]

    def draw(self, chosen: Tensor, generator: torch.Generator) -> None:
        """Draw the chosen rows afresh from the robot file's ranges."""
        fresh = torch.lerp(self._low, self._high, torch.rand(self.values.shape, generator=generator))
        self.values.copy_(torch.where(chosen[:, None], fresh, self.values))

    def varied(self) -> Tensor:
        """The columns whose range has any width."""
        return self.values[:, self._varied]
