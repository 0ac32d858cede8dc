"""What differs from one simulated robot to the next."""

from collections.abc import ItemsView

import torch
from torch import Tensor

from sim_train.physics.model import Model

_AVERAGED_PAST = 3  # columns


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

        columns = [bounds for rows in table.values() for bounds in rows]
        self._low, self._high = torch.tensor(columns).T
        self.values = ((self._low + self._high) / 2).repeat(count, 1)
        views = self.values.split([len(rows) for rows in table.values()], dim=1)
        self._views = dict(zip(table, views, strict=True))
        self._centres = {name: sum(rows[0]) / 2 for name, rows in table.items()}
        self._per_kilogram = torch.zeros(model.mj.nbody - 1)
        self._per_kilogram[model.loaded_body - 1] = 1 / max(model.mj.body_mass[model.loaded_body], 1e-6)
        self._nominal_friction = torch.tensor(model.mj.dof_frictionloss[model.dof_index].tolist())
        self.added_friction = torch.zeros(count, joints)  # N m; never drawn
        self._summary = _summary(list(table.values()))

    def __getitem__(self, name: str) -> Tensor:
        return self._views[name]

    def items(self) -> ItemsView[str, Tensor]:
        return self._views.items()

    def draw(self, chosen: Tensor, generator: torch.Generator, on_host: bool = True) -> None:
        """Draw the chosen rows afresh from the robot file's ranges. Off the host, every shape stays fixed."""
        count = int(chosen.sum()) if on_host else len(chosen)
        fresh = torch.lerp(self._low, self._high, torch.rand(count, len(self._low), generator=generator))
        if on_host:
            self.values[chosen] = fresh
        else:
            self.values.copy_(torch.where(chosen[:, None], fresh, self.values))

    def centre(self, name: str, columns: list[int]) -> None:
        """Make these columns nominal again."""
        self[name][:, columns] = self._centres[name]

    def mass_factors(self) -> Tensor:
        """Each body's factor on its mass and inertia, with the payload."""
        return self["mass"] + self["payload"] * self._per_kilogram

    def dry_friction(self) -> Tensor:
        """Each joint's, in N m."""
        return self._nominal_friction * self["friction"] + self.added_friction

    def summary(self) -> Tensor:
        """What the training critic is told of each robot."""
        return self.values @ self._summary


def _summary(quantities: list[list[tuple[float, float]]]) -> Tensor:
    """Picks the columns that vary. A quantity with many is averaged, or they would swamp the critic."""
    width, start, picks = sum(map(len, quantities)), 0, []
    for rows in quantities:
        columns = range(start, start + len(rows))
        start += len(rows)
        if rows[0][0] < rows[0][1]:
            picks += (
                [columns] if len(rows) > _AVERAGED_PAST else [columns[k : k + 1] for k in range(len(rows))]
            )
    weights = [[(column in pick) / len(pick) for pick in picks] for column in range(width)]
    return torch.tensor(weights).reshape(width, len(picks))
