"""The example Open Duck: it stands on its servos, and moves as its makers' model does."""

import xml.etree.ElementTree as ElementTree

import mujoco
import numpy as np
import pytest
from servo_line import EXAMPLES, open_bus, our_servos

from firmware_bridge.robot.robot_file import read_robot

FOLDER = EXAMPLES / "open_duck"
DUCK = read_robot(FOLDER / "robot.toml")


def posed(model, position):
    data = mujoco.MjData(model)
    data.qpos[:3] = 0
    for name, value in zip(DUCK.joints, position, strict=True):
        data.joint(name).qpos = value
    mujoco.mj_forward(model, data)
    return data


def test_its_servos_answer_to_its_makers_ids_at_their_gain():
    with our_servos("feetech", DUCK) as line, open_bus("feetech", line.address, DUCK) as bus:
        assert bus.read().position == pytest.approx([joint.home for joint in DUCK.joints.values()], abs=0.001)
        bus.prepare()
    assert sorted(servo.id for servo in line.servos) == [*range(10, 15), *range(20, 25), *range(30, 34)]
    assert {(servo.memory[21], servo.memory[41]) for servo in line.servos} == {(32, 0)}


def test_at_home_its_soles_are_on_the_floor_and_under_its_weight():
    model = mujoco.MjModel.from_xml_path(str(FOLDER / "open_duck.xml"))
    data = posed(model, [joint.home for joint in DUCK.joints.values()])
    for foot in DUCK.feet:
        sole = data.site(foot)
        assert sole.xpos[2] + model.body("trunk").pos[2] == pytest.approx(0, abs=0.002)
        assert sole.xmat[8] == pytest.approx(1)
        assert abs(data.body("trunk").subtree_com[0] - sole.xpos[0]) < 0.02


def test_every_joint_moves_as_in_its_makers_model(public_data):
    tree = ElementTree.parse(public_data / "robot-descriptions/open_duck_mini/robot.xml").getroot()
    for parent in list(tree.iter()):
        parent[:] = [child for child in parent if child.tag not in ("geom", "asset")]
    tree.find("compiler").set("balanceinertia", "true")
    theirs = mujoco.MjModel.from_xml_string(ElementTree.tostring(tree, "unicode"))
    ours = mujoco.MjModel.from_xml_path(str(FOLDER / "open_duck.xml"))
    assert ours.body_subtreemass[0] == pytest.approx(theirs.body_subtreemass[0], rel=0.01)
    low, high = np.array([joint.range for joint in DUCK.joints.values()]).T
    for position in np.random.default_rng(0).uniform(low, high, (20, len(low))):
        our_pose, their_pose = posed(ours, position), posed(theirs, position)
        assert our_pose.subtree_com[0] == pytest.approx(their_pose.subtree_com[0], abs=0.002)
        for name in DUCK.joints:
            assert our_pose.joint(name).xaxis == pytest.approx(their_pose.joint(name).xaxis, abs=0.001)
            assert ours.joint(name).range == pytest.approx(theirs.joint(name).range, abs=0.006)
        for foot in DUCK.feet:
            assert np.linalg.norm(our_pose.site(foot).xpos - their_pose.body(foot).xpos) < 0.016
