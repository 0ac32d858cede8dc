"""A penalty that keeps the joints off the ends of their ranges, past which the firmware stops the robot."""

import torch
from torch import Tensor

from firmware_bridge.robot.spec import RobotSpec
from sim_train.tasks.step import Step, Term

_ZONE = 0.1  # of a joint's range, at each end
_NO_RANGE = (-1e6, 1e6)  # rad


def near_limits(robot: RobotSpec) -> Term:
    """Make a term to which each joint adds 0 until it nears an end of its range, and about 1 at that end.

    A joint whose home is that near an end adds nothing at home.
    """
    low, high = torch.tensor([joint.range or _NO_RANGE for joint in robot.joints.values()]).T
    home = torch.tensor([joint.home for joint in robot.joints.values()])
    zone = _ZONE * (high - low)
    lowest = (low + zone).minimum(home)
    highest = (high - zone).maximum(home)

    def term(step: Step) -> Tensor:
        position = step["joint_pos"]
        depth = (lowest - position).clamp(min=0) + (position - highest).clamp(min=0)
        return (depth / zone).sum(1)

    return term
