"""What a physics engine must do: rigid bodies under joint torques. Motors and noise are added above it."""

from typing import Protocol

import numpy as np
from torch import Tensor

from firmware_bridge.errors import InputError, unknown
from sim_train.device import import_warp
from sim_train.physics.model import Model
from sim_train.randomization import Parameters

PHYSICS = ("mujoco", "pybullet")


class Physics(Protocol):
    """Many copies of one robot. Rows are robots, and joint columns follow the robot file.

    After `place` or `step`, `sensors` is current only if `sense` was set. A force's size always is.
    """

    description: str

    def configure(self, chosen: Tensor, parameters: Parameters) -> None:
        """Give the chosen robots their masses, damping and friction."""

    def set_friction(self, friction: Tensor) -> None:
        """Give every robot's joints this dry friction, in N m."""

    def place(self, chosen: Tensor, position: Tensor, velocity: Tensor, sense: bool) -> None:
        """Set the chosen robots' joints, and put a floating base back at its start."""

    def push(self, joints: Tensor, base: Tensor) -> None:
        """Add to the joint velocities, and to a floating base's horizontal velocity."""

    def step(self, torque: Tensor, sense: bool) -> None:
        """Advance one physics step."""

    def joints(self) -> tuple[Tensor, Tensor]:
        """Positions and velocities."""

    def pose(self, robot: int) -> np.ndarray:
        """One robot's `qpos` in MuJoCo's layout, for drawing."""

    def sensors(self) -> dict[str, Tensor]:
        """The true value of each declared sensor and each probe. A peak force is the last step's vector."""

    def check(self) -> None:
        """Raise if the engine has gone wrong. It may read from a GPU, so it belongs between rollouts."""
        return


def open_physics(name: str, model: Model, count: int) -> Physics:
    if name == "mujoco":
        from sim_train.physics.mujoco_batch import MujocoBatch

        return MujocoBatch(model, count)
    if name == "pybullet":
        from sim_train.physics.bullet import Bullet

        return Bullet(model, count)
    if name == "warp":
        import_warp()
        from sim_train.physics.warp import Warp

        return Warp(model, count)
    raise InputError(unknown("physics", name, PHYSICS))
