"""Values that a robot works out from its sensors. They are traced into the graphs that read them."""

import torch
from torch import Tensor

from firmware_bridge.spec import Estimator
from sim_train.kinematics import Kinematics, reference_pose
from sim_train.robot_file import Robot
from sim_train.rotations import gravity_direction
from sim_train.tasks.step import Step

_STANCE_SOFTNESS = 0.004  # m; a foot this much higher than the lowest counts 1/e as much


class LegOdometry:
    """The velocity of the IMU's site, in its own frame, if the lowest feet stand still."""

    def __init__(self, robot: Robot, estimator: Estimator) -> None:
        self._orientation, self._gyro = estimator.orientation, estimator.gyro
        self._feet = Kinematics(robot.spec, robot.mjcf, robot.spec.feet)
        site = reference_pose(robot.mjcf)[1].site(robot.spec.sensors[estimator.gyro].site)
        self._origin = torch.tensor(site.xpos.tolist())
        self._axes = torch.tensor(site.xmat.reshape(3, 3).tolist())
        # spin @ _cross, as a 3 by 3 matrix, takes a row vector r to spin x r.
        self._cross = torch.linalg.cross(torch.eye(3)[:, None], torch.eye(3)[None]).flatten(1)

    def __call__(self, step: Step) -> Tensor:
        position, velocity = self._feet.motion(step.measured("joint_pos"), step.measured("joint_vel"))
        position, velocity = (position - self._origin) @ self._axes, velocity @ self._axes
        depth = position @ gravity_direction(step.measured(self._orientation)).unsqueeze(2)
        turning = position @ (step.measured(self._gyro) @ self._cross).reshape(-1, 3, 3)
        return -((depth / _STANCE_SOFTNESS).softmax(1) * (velocity + turning)).sum(1)


def estimators_of(robot: Robot) -> dict[str, LegOdometry]:
    return {name: LegOdometry(robot, estimator) for name, estimator in robot.spec.estimators.items()}
