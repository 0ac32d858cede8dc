"""A hand-made controller that moves an arm's tool, for training to start from."""

import math
from collections.abc import Callable

import mujoco
import numpy as np
import torch
from scipy.optimize import least_squares
from torch import Tensor

from sim_train.robots.kinematics import Kinematics, reference_pose
from sim_train.robots.load import RobotModel
from sim_train.tasks.guides import DAMPING
from sim_train.tasks.step import Step

_POSTURE_GAIN = 0.3  # the share of the way to the preferred pose that one tick asks for


class ToolGuide:
    """Moves an arm's tool by differential inverse kinematics, with its hand upright where it can be.

    Args:
        robot: A fixed robot with a tool.
        tool: That tool's kinematics.
        above: A point in the middle of the work, in m.
        hand: The length of the part that should stand upright, in m.
    """

    def __init__(self, robot: RobotModel, tool: Kinematics, above: tuple[float, ...], hand: float) -> None:
        spec = robot.spec
        self._tool = tool
        self._motors = torch.tensor(
            [[float(name == motor) for name in spec.joints] for motor in spec.actuated]
        )
        self._preferred = torch.tensor(_upright_pose(robot, np.array(above), hand).tolist())
        self._damping = (DAMPING * math.hypot(*above)) ** 2 * torch.eye(3)

    def commands(self, step: Step, shift: Callable[[Step], Tensor]) -> Tensor:
        """Give the (robots, motors) targets that move the tool by `shift`, which is (robots, 3) in m."""
        joint_pos = step["joint_pos"]
        robots, motors = len(joint_pos), len(self._motors)
        poses = joint_pos.repeat_interleave(motors, dim=0)
        _, velocity = self._tool.motion(poses, self._motors.repeat(robots, 1))
        jacobian = velocity.reshape(robots, motors, 3).mT
        now = joint_pos @ self._motors.T
        posture = (_POSTURE_GAIN * (self._preferred - now)).unsqueeze(2)
        left = shift(step).unsqueeze(2) - jacobian @ posture
        pull, _ = torch.linalg.solve_ex(jacobian @ jacobian.mT + self._damping, left)
        return now + (posture + jacobian.mT @ pull).squeeze(2)


def _upright_pose(robot: RobotModel, point: np.ndarray, hand: float) -> np.ndarray:
    """The motors' positions nearest to home that put the tool at `point`, straight under its hand."""
    spec = robot.spec
    model, data = reference_pose(robot.mjcf)
    for name, joint in spec.joints.items():
        data.joint(name).qpos = joint.home
    mujoco.mj_kinematics(model, data)
    tool = data.site(spec.tool)
    wrist = int(model.site(spec.tool).bodyid[0])
    while model.body_parentid[wrist] and np.linalg.norm(data.xpos[wrist] - tool.xpos) < hand:
        wrist = int(model.body_parentid[wrist])
    columns = [model.joint(name).qposadr[0] for name in spec.actuated]
    home = data.qpos[columns]

    def residuals(pose: np.ndarray) -> np.ndarray:
        data.qpos[columns] = pose
        mujoco.mj_kinematics(model, data)
        lean = (data.xpos[wrist] - tool.xpos)[:2]
        return np.concatenate([tool.xpos - point, lean / 4, hand / 20 * (pose - home)])

    low, high = np.transpose([spec.joints[name].range or (-np.inf, np.inf) for name in spec.actuated])
    return least_squares(residuals, home.clip(low, high), bounds=(low, high)).x
