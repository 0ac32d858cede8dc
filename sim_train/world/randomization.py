"""Domain randomisation: what may differ between robots, in one table for training, the gate and the fits."""

from collections.abc import ItemsView
from dataclasses import dataclass
from itertools import chain
from typing import Literal

import torch
from torch import Tensor

from sim_train.world.model import Model

Bounds = tuple[float, float]

_MAX_SEPARATE_COLUMNS = 3  # the critic sees the mean of a quantity that has more
_OBJECT_PROPERTIES = ("scale", "mass", "friction")
_MIN_MASS = 1e-6  # kg; a massless body may carry the payload


@dataclass(frozen=True)
class Quantity:
    """One way in which a robot may differ from its file.

    Attributes:
        per: What has a value of its own: the whole robot, or each body, joint or motor.
        basis: The unit of `tolerance` and `prior`, chosen so that they suit a robot of any size.
        tolerance: The smallest difference that matters. A healthy robot may be this far out where training
            has no range, and a smaller change since an approved run counts as none.
        prior: The standard deviation that a fit expects before it sees a recording, which is also the size of
            a large fault. It is 0 for a quantity that is not `in_equations`.
        in_equations: Whether system identification models it. Sampled robots still differ in the others.
    """

    per: Literal["robot", "body", "joint", "motor"]
    basis: Literal["factor", "SI", "torque", "damping", "inertia", "mass", "size", "travel"]
    tolerance: float
    prior: float
    in_equations: bool = True


QUANTITIES = {
    # Those that training randomises, from the robot file's [uncertainty].
    "mass": Quantity("body", "factor", 0.03, 0.15),
    "payload": Quantity("robot", "mass", 0.02, 0.15),
    "friction": Quantity("joint", "torque", 0.005, 0.03),
    "damping": Quantity("joint", "damping", 0.005, 0.03),
    "contact_friction": Quantity("robot", "factor", 0.2, 0.0, in_equations=False),
    "kp": Quantity("motor", "factor", 0.08, 0.35),
    "kd": Quantity("motor", "factor", 0.08, 0.35),
    "motor_strength": Quantity("motor", "factor", 0.08, 0.35),
    "motor_speed": Quantity("motor", "factor", 0.08, 0.35),
    "motor_lag": Quantity("motor", "SI", 0.004, 0.015),
    "delay": Quantity("robot", "SI", 0.004, 0.03),
    "encoder_offset": Quantity("joint", "travel", 0.04, 0.04),
    "sensor_noise": Quantity("robot", "factor", 0.2, 0.0, in_equations=False),
    # Those that training takes as the robot file has them.
    "backlash": Quantity("motor", "travel", 0.005, 0.02),
    "load_friction": Quantity("motor", "SI", 0.03, 0.2),
    # A servo's firmware computes these two from its registers, so they vary far less than its motor does.
    "rate_limit": Quantity("motor", "factor", 0.08, 0.1),
    "acceleration_limit": Quantity("motor", "factor", 0.08, 0.1),
    "armature": Quantity("joint", "inertia", 0.1, 1.0),
    "inertia": Quantity("body", "factor", 0.05, 0.3),
    "centre": Quantity("body", "factor", 0.0, 0.1),  # of mass, along the line from the body's joint
    "centre_x": Quantity("body", "size", 0.1, 0.2),
    "centre_y": Quantity("body", "size", 0.1, 0.2),
    "centre_z": Quantity("body", "size", 0.1, 0.2),
    "ground_softness": Quantity("robot", "factor", 0.5, 0.0, in_equations=False),
}


class Parameters:
    """The physical parameters of a batch of robots, one row a robot. Rows start as the nominal robot.

    `parameters[name]` is a live (robots, width) view of one quantity. The names are those of `Uncertainty`,
    `bias:SENSOR`, `scale:OBJECT`, `mass:OBJECT`, `friction:OBJECT`, and the rest of the motor law's.
    Values are factors on the model, or absolute, so sampling
    again never compounds.

    Attributes:
        values: (robots, columns): every quantity that training randomises, side by side.
        added_friction: (robots, joints): dry friction in N m on top of the model's. It is never sampled.
    """

    def __init__(self, model: Model, count: int) -> None:
        robot = model.scene.robot
        motors = [robot.actuators[name] for name in robot.actuated]
        ranges = _ranges(model)
        self._low, self._high = torch.tensor(list(chain.from_iterable(ranges.values()))).T
        self.values = ((self._low + self._high) / 2).repeat(count, 1)
        self.added_friction = torch.zeros(count, len(robot.joints))
        views = self.values.split([len(columns) for columns in ranges.values()], dim=1)
        self._views = dict(zip(ranges, views, strict=True))
        self._views |= {
            "backlash": torch.tensor([motor.backlash for motor in motors]).repeat(count, 1),
            "load_friction": torch.tensor([motor.load_friction for motor in motors]).repeat(count, 1),
            "rate_limit": torch.ones(count, len(motors)),
            "acceleration_limit": torch.ones(count, len(motors)),
        }
        self._nominal = {name: sum(columns[0]) / 2 for name, columns in ranges.items()}
        self._factor_per_kilogram = torch.zeros(model.mj.nbody - 1)
        loaded_mass = max(model.mj.body_mass[model.loaded_body], _MIN_MASS)
        self._factor_per_kilogram[model.loaded_body - 1] = 1 / loaded_mass
        self._nominal_friction = torch.tensor(model.mj.dof_frictionloss[model.dof_index].tolist())
        self._summary_matrix = _summary_matrix(list(ranges.values()))

    def __getitem__(self, name: str) -> Tensor:
        return self._views[name]

    def items(self) -> ItemsView[str, Tensor]:
        """Give each quantity's name with its live view."""
        return self._views.items()

    def sample(self, chosen: Tensor, generator: torch.Generator, on_host: bool = True) -> None:
        """Sample the chosen robots afresh, uniformly from the robot file's ranges.

        Args:
            chosen: (robots,) mask.
            generator: The source of randomness.
            on_host: False keeps every shape fixed and reads no value back, as a GPU needs.
        """
        count = int(chosen.sum()) if on_host else len(chosen)
        fresh = torch.lerp(self._low, self._high, torch.rand(count, len(self._low), generator=generator))
        if on_host:
            self.values[chosen] = fresh
        else:
            self.values.copy_(torch.where(chosen[:, None], fresh, self.values))

    def centre(self, name: str, columns: list[int]) -> None:
        """Set these columns of one quantity to the middle of its range, on every robot."""
        self[name][:, columns] = self._nominal[name]

    def mass_factors(self) -> Tensor:
        """Give the (robots, bodies) factors on mass and inertia, with the payload included."""
        return self["mass"] + self["payload"] * self._factor_per_kilogram

    def dry_friction(self) -> Tensor:
        """Give the (robots, joints) dry friction, in N m."""
        return self._nominal_friction * self["friction"] + self.added_friction

    def of_object(self, name: str) -> list[Tensor]:
        """Give an object's scale, its mass in kg and its friction, each (robots, 1)."""
        return [self[f"{key}:{name}"] for key in _OBJECT_PROPERTIES]

    def summary(self) -> Tensor:
        """Give the (robots, width) privileged inputs that tell the training critic which robot this is."""
        return self.values @ self._summary_matrix


def _ranges(model: Model) -> dict[str, list[Bounds]]:
    """For each randomised quantity, the range of each of its columns."""
    robot = model.scene.robot
    widths = {
        "robot": 1,
        "body": model.mj.nbody - 1,
        "joint": len(robot.joints),
        "motor": len(robot.actuated),
    }
    ranges = {name: [bounds] * widths[QUANTITIES[name].per] for name, bounds in robot.uncertainty}
    for name, sensor in robot.sensors.items():
        ranges[f"bias:{name}"] = [(-sensor.bias, sensor.bias)] * 3
    for name, loose in model.scene.objects.items():
        ranges |= {f"{key}:{name}": [getattr(loose, key)] for key in _OBJECT_PROPERTIES}
    return ranges


def _summary_matrix(quantities: list[list[Bounds]]) -> Tensor:
    """Picks the columns that vary. A quantity with many is averaged, or they would swamp the critic."""
    groups: list[list[int]] = []  # the columns that each of the summary's values is the mean of
    width = 0
    for ranges in quantities:
        columns = list(range(width, width + len(ranges)))
        width += len(ranges)
        low, high = ranges[0]
        if low >= high:
            continue
        if len(columns) > _MAX_SEPARATE_COLUMNS:
            groups.append(columns)
        else:
            groups += [[column] for column in columns]
    matrix = torch.zeros(width, len(groups))
    for index, group in enumerate(groups):
        matrix[group, index] = 1 / len(group)
    return matrix
