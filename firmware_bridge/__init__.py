"""The robot's spec, the wire protocol, the serial link and the C firmware."""

from firmware_bridge.errors import CheckFailed, DriftgateError, InputError, RigFault
from firmware_bridge.robot.robot_file import read_robot
from firmware_bridge.robot.spec import RobotSpec

__all__ = ["CheckFailed", "DriftgateError", "InputError", "RigFault", "RobotSpec", "read_robot"]
