"""The penalty that keeps a joint off the ends of its range."""

import pytest
import torch

from driftgate import Step
from firmware_bridge.robot.spec import Actuator, Joint, RobotSpec
from sim_train.tasks.limits import near_limits


def test_only_the_ends_of_a_range_cost_anything_and_home_never_does():
    joints = {"knee": Joint(range=(-1, 1)), "jaw": Joint(range=(0, 1)), "wheel": Joint()}
    motor = Actuator(mode="position", kp=10.0, torque_limit=1.0)
    robot = RobotSpec(name="three", model="", joints=joints, actuators=dict.fromkeys(joints, motor))
    poses = torch.tensor([[0, 0, 0], [0.8, 0.5, 500], [-0.9, 0, 0], [1, 1, 0]])
    penalty = near_limits(robot)(Step(robot, {"joint_pos": poses}, {}))
    assert penalty.tolist() == pytest.approx([0, 0, 0.5, 2], abs=1e-5)
