import math

import pytest
import torch

from firmware_bridge.errors import InputError
from firmware_bridge.robot.spec import RobotSpec
from sim_train.robots.load import load_robot
from sim_train.sim.plant import Plant
from sim_train.world.scene import Scene

ENGINES = ["mujoco", "pybullet"]

# Turned frames, an offset anchor, two joints in one body, a reference angle, a spring and a welded body.
AWKWARD = """
<mujoco><compiler angle="radian"/><default><geom contype="0" conaffinity="0"/></default><worldbody>
  <body pos="0 0 1" euler="0.3 1.5707963 0.2">
    <joint name="a" axis="0 1 0" pos="0.05 0 0.1" damping="0.02" ref="0.3"/>
    <geom type="box" size="0.1 0.03 0.05" pos="0.1 0.02 0" euler="0.4 0 0.5" mass="1"/>
    <body pos="0.3 0 0" euler="0 0 0.7">
      <joint name="b" axis="1 0 1" stiffness="0.2"/><joint name="c" type="slide" axis="0 1 0" stiffness="60"/>
      <geom type="capsule" fromto="0 0 0 0.2 0.1 0" size="0.03" mass="0.5"/>
      <body pos="0.2 0.1 0"><geom size="0.04" mass="0.3"/>
        <site name="tip" pos="0.02 0 0" euler="0.2 0.3 0.4"/></body>
    </body>
  </body>
</worldbody></mujoco>"""

ROTOR = """
<mujoco><worldbody><body><joint name="a" axis="0 0 1"/>
  <inertial pos="0 0 0" mass="1" diaginertia="0.1 0.1 0.1"/>
</body></worldbody></mujoco>"""

BALL = """
<mujoco><worldbody><geom type="plane" size="1 1 1"/>
  <body pos="0 0 0.1"><freejoint/><geom type="box" size="0.2 0.2 0.1" mass="2"/>
    <site name="tip" euler="90 0 0"/>
    <body pos="0 0 0.2"><joint name="a" axis="0 0 1"/><geom size="0.05" mass="1"/></body>
  </body>
</worldbody></mujoco>"""

# The foot levers its body up a rail. Its inertia is a thousandth of its rotor's.
FOOT = """
<mujoco><worldbody><geom type="plane" size="1 1 1"/>
  <body pos="0 0 0.01"><joint name="rail" type="slide" axis="0 0 1"/>
    <inertial pos="0 0 0" mass="2" diaginertia="0.01 0.01 0.01"/>
    <body><joint name="a" axis="0 1 0"/><geom type="box" size="0.04 0.02 0.01" mass="0.05"/></body>
  </body>
</worldbody></mujoco>"""


def scene_of(mjcf, joints, kinds=(), timestep=0.001, motor=None, **more):
    robot = RobotSpec(
        name="test",
        model="",
        joints=joints,
        actuators={"a": {"mode": "torque", "torque_limit": 5, **(motor or {})}},
        sensors={kind: {"kind": kind, "site": "tip"} for kind in kinds},
        **more,
    )
    return Scene(robot=robot, mjcf=mjcf, timestep=timestep)


def drive(scene, physics, torque, steps):
    plant = Plant(scene, physics)
    for _ in range(steps):
        plant.step(torch.tensor([[torque]]))
    return plant


@pytest.mark.parametrize("armature", [0.0, 0.05])
def test_both_engines_agree_on_an_awkward_model_and_its_sensors(armature):
    kinds = ("orientation", "gyro", "position", "velocity", "accelerometer")
    scene = scene_of(AWKWARD, {name: {"armature": armature} for name in "cab"}, kinds, timestep=0.0005)
    ours, theirs = (drive(scene, physics, 0.5, 800).truth() for physics in ENGINES)
    assert ours["joint_pos"].abs().min() > 0.005
    theirs["orientation"] *= (ours["orientation"] * theirs["orientation"]).sum().sign()
    for name, value in ours.items():
        torch.testing.assert_close(
            theirs[name], value, atol=0.2 if name == "accelerometer" else 0.01, rtol=0.01
        )


@pytest.mark.parametrize("physics", ENGINES)
@pytest.mark.parametrize("armature", [0.0, 0.3])
def test_a_rotor_accelerates_as_newton_says(physics, armature):
    scene = scene_of(ROTOR, {"a": {"armature": armature, "friction": 0.5}})
    assert drive(scene, physics, 2.0, 500).velocity.item() == pytest.approx(
        1.5 / (0.1 + armature) * 0.5, rel=0.01
    )


def test_a_heavy_rotor_does_not_slip_against_a_light_foot_on_the_ground():
    scene = scene_of(FOOT, {"a": {"armature": 0.03}}, timestep=0.002)
    ours, theirs = (drive(scene, physics, 1.5, 50).position.item() for physics in ENGINES)
    assert ours > 0.05
    assert theirs == pytest.approx(ours, rel=0.1)


@pytest.mark.parametrize("physics", ENGINES)
def test_a_resting_body_feels_its_weight_in_the_sensors_frame(physics):
    truth = drive(scene_of(BALL, {"a": {}}, ("force", "accelerometer")), physics, 0.0, 500).truth()
    torch.testing.assert_close(truth["force"], torch.tensor([[0, 3 * 9.81, 0]]), atol=0.3, rtol=0)
    torch.testing.assert_close(truth["accelerometer"], torch.tensor([[0, 9.81, 0]]), atol=0.1, rtol=0)


def test_motor_strength_lag_and_no_load_speed():
    uncertainty = {"motor_strength": (0.5, 0.5), "motor_lag": (0.1, 0.1)}
    plant = drive(scene_of(ROTOR, {"a": {}}, uncertainty=uncertainty), "mujoco", 2.0, 100)
    assert plant.torque.item() == pytest.approx(1 - math.exp(-1), rel=1e-3)
    plant = drive(scene_of(ROTOR, {"a": {}}, motor={"no_load_speed": 3.0}), "mujoco", 5.0, 1000)
    assert plant.velocity.item() == pytest.approx(3.0, rel=1e-3)


def test_encoders_are_quantised_and_as_noisy_as_stated():
    robot = load_robot("cartpole")
    plant = Plant(Scene(robot=robot.spec, mjcf=robot.mjcf), count=2000)
    reading, pole = plant.measure(plant.truth()), robot.spec.joints["pole"]
    counts = reading["joint_pos"][:, 1] / pole.resolution
    assert (counts - counts.round()).abs().max() < 1e-2 and len(counts.round().unique()) > 1
    assert reading["joint_vel"][:, 1].std() == pytest.approx(pole.velocity_noise, rel=0.06)


def test_pybullet_refuses_by_name_what_it_cannot_simulate():
    mjcf = AWKWARD.replace(
        "</mujoco>", '<equality><joint joint1="a" joint2="b" polycoef="0 1 1 0 0"/></equality></mujoco>'
    )
    with pytest.raises(InputError, match="nonlinear couplings"):
        Plant(scene_of(mjcf, {name: {} for name in "abc"}), "pybullet")


def test_a_scene_may_not_read_files():
    with pytest.raises(InputError, match="needs a file or a plugin"):
        Plant(scene_of(ROTOR.replace("<worldbody>", '<include file="other.xml"/><worldbody>'), {"a": {}}))
