"""The gate's benchmark: it must score a verdict against the fault that it hid."""

import pytest

from benchmarks.gate import judge, scores
from benchmarks.support.hidden_robots import HiddenRobot


@pytest.mark.slow
def test_a_hidden_fault_is_scored_as_named_and_a_healthy_robot_as_no_alarm(bundle_path, tmp_path):
    robots = [HiddenRobot(bundle_path, 10.0, 1, "mujoco", kind) for kind in (None, "delay")]
    counts = scores([judge(robot, tmp_path) for robot in robots])
    assert (counts["false_alarms"], counts["named"]) == ([0, 1], [1, 1])
