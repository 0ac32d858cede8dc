"""An imported robot has the motors, sensors and feet of its source, or a finding says how it differs."""

from pathlib import Path

import mujoco
import numpy as np
import pytest
import torch

from firmware_bridge.errors import InputError
from firmware_bridge.protocol.handshake import expected_device_info
from firmware_bridge.protocol.payloads import PayloadLayout
from firmware_bridge.robot.guessed_limits import require_confirmed_limits
from sim_train.importers.robot import engine_check
from sim_train.importers.robot.import_robot import import_robot
from sim_train.robots.load import load_robot
from sim_train.tasks import Step
from sim_train.tasks.estimators import estimators_of
from sim_train.world.model import Model
from sim_train.world.scene import Scene

MODELS = Path(__file__).parent / "models"
PENDULUM = """<mujoco><compiler angle="radian"/><worldbody>{scenery}<body name="a" pos="0 0 1">
<joint name="j" axis="0 1 0" {joint}/><geom type="capsule" fromto="0 0 0 0 0 -.3" size=".02"/>
</body></worldbody><actuator>{actuators}</actuator></mujoco>"""
INERTIAL = """<inertial><origin xyz="0 0 -0.02"/><mass value="0.1"/>
<inertia ixx="1e-4" iyy="1e-4" izz="1e-4" ixy="0" ixz="0" iyz="0"/></inertial>"""


def sample(name):
    return (MODELS / name).read_text()


def pendulum(actuators='<motor joint="j" ctrlrange="-1 1"/>', joint='range="-1 1"', scenery=""):
    return PENDULUM.format(actuators=actuators, joint=joint, scenery=scenery)


def chain(joints):
    parts = (
        f'<link name="l{index + 1}">{INERTIAL}</link><joint name="j{index}" type="revolute">'
        f'<parent link="l{index}"/><child link="l{index + 1}"/><origin xyz="0 0 -0.04"/><axis xyz="0 1 0"/>'
        '<limit lower="-1" upper="1" effort="5" velocity="5"/></joint>'
        for index in range(joints)
    )
    return f'<robot name="chain"><link name="l0"/>{"".join(parts)}</robot>'


@pytest.fixture
def imported(tmp_path):
    """Gives the robot as its written file has it, and the findings by kind."""

    def run(source, **options):
        if isinstance(source, str):
            (tmp_path / "source.xml").write_text(source)
            source = tmp_path / "source.xml"
        done = import_robot(source, tmp_path / "out/robot.toml", overwrite=True, **options)
        findings = {finding.kind: finding.detail for finding in done.findings}
        return load_robot(tmp_path / "out/robot.toml"), findings

    return run


def at_home(robot):
    model = Model(Scene(robot=robot.spec, mjcf=robot.mjcf))
    data = mujoco.MjData(model.mj)
    data.qpos = model.home
    mujoco.mj_forward(model.mj, data)
    return model.mj, data


def body_of(mj, site):
    return mj.body(mj.site(site).bodyid[0]).name


@pytest.mark.parametrize(
    ("source", "mode", "kp", "kd", "limit"),
    [
        (sample("dc-motor.xml"), "torque", 0, 0, 0.3),
        (sample("two-actuators.xml"), "position", 20, 1, 5),
        (sample("pid-actuator.xml"), "position", 20, 1, 5),
        (pendulum('<dcmotor joint="j" nominal="12 0.3 240" gear="10"/>'), "torque", 0, 0, 3),
        (pendulum('<dcmotor joint="j" nominal="12 0.3 240" saturation="0.1 0 0"/>'), "torque", 0, 0, 0.1),
        (
            pendulum('<motor joint="j" ctrlrange="-2 2"/><motor joint="j" ctrlrange="-3 3"/>'),
            "torque",
            0,
            0,
            5,
        ),
        (pendulum('<motor jointinparent="j" ctrlrange="-2 6"/>'), "torque", 0, 0, 2),
        (pendulum('<general joint="j" gainprm="4" ctrlrange="-1 1" forcerange="-9 9"/>'), "torque", 0, 0, 4),
        (pendulum('<position joint="j" kp="5"/>', 'actuatorfrcrange="-7 7"'), "position", 5, 0, 7),
        (pendulum('<pid joint="j" input="ff" kp="0" ffrange="-4 4"/>'), "torque", 0, 0, 4),
    ],
)
def test_a_motor_has_the_gains_and_the_limit_that_its_source_states(imported, source, mode, kp, kd, limit):
    motor = imported(source)[0].spec.actuators["j"]
    assert (motor.mode, motor.kp, motor.kd, motor.torque_limit) == (mode, kp, kd, limit)
    assert not motor.torque_limit_guessed


@pytest.mark.parametrize(
    "actuator",
    [
        '<position joint="j" kp="5" kv=".2" gear="2" ctrlrange="-1 .8" forcerange="-3 3"/>',
        '<pid joint="j" input="pos" kp="5" kv=".2" gear="-2" posrange="-1 .8" forcerange="-3 3"/>',
        '<general joint="j" biastype="affine" gainprm=".02" biasprm="-1 -10 -1" ctrlrange="0 255" '
        'forcerange="-3 3"/>',
        '<dcmotor joint="j" motorconst=".05" resistance="2" input="pos" controller="2 0 .1 0 0 24" gear="3" '
        'ctrlrange="-1 1"/>',
    ],
    ids=["position", "pid", "general", "dcmotor"],
)
def test_a_servo_pulls_as_it_does_in_mujoco(imported, actuator):
    spec = imported(pendulum(actuator))[0].spec
    motor, mj = spec.actuators["j"], mujoco.MjModel.from_xml_string(pendulum(actuator))

    def torque(control, position, speed):
        data = mujoco.MjData(mj)
        data.ctrl, data.qpos, data.qvel = control, position, speed
        mujoco.mj_forward(mj, data)
        return data.qfrc_actuator[0]

    controls = mj.actuator_ctrlrange[0][:: int(np.sign(mj.actuator_gear[0, 0]))]
    for control, target in zip(controls, spec.joints["j"].range, strict=True):
        assert torque(control, target + 0.01, 0.1) == pytest.approx(
            -0.01 * motor.kp - 0.1 * motor.kd, rel=1e-3
        )
    assert torque(controls[1], -100, 0) == pytest.approx(motor.torque_limit)


def test_an_actuators_armature_and_damping_go_to_its_joint(imported):
    def acceleration(mj):
        data = mujoco.MjData(mj)
        data.qvel, data.qfrc_applied = 2.0, 0.5
        mujoco.mj_forward(mj, data)
        return data.qacc[0]

    ours = at_home(imported(sample("actuator-armature.xml"))[0])[0]
    assert (ours.dof_armature[0], ours.dof_damping[0]) == pytest.approx((0.05, 0.7))
    theirs = mujoco.MjModel.from_xml_string(sample("actuator-armature.xml"))
    assert acceleration(ours) == pytest.approx(acceleration(theirs), rel=1e-4)


@pytest.mark.parametrize(
    ("source", "kind"),
    [
        (sample("negative-gear.xml"), "reversed_actuator"),
        (pendulum('<pid joint="j" kp="5" ki="2"/>'), "actuator_dynamics"),
        (pendulum('<position joint="j" kp="5" timeconst="0.05"/>'), "actuator_dynamics"),
        (pendulum('<motor joint="j" ctrlrange="0 1"/>'), "uneven_limit"),
    ],
)
def test_what_a_robot_file_cannot_say_of_a_motor_is_a_finding(imported, source, kind):
    assert imported(source)[1][kind].endswith(": j.")


def test_gains_are_lowered_to_what_the_link_carries(imported):
    robot, findings = imported(sample("gain-past-wire.xml"))
    PayloadLayout(expected_device_info(robot.spec), robot.spec)
    motor = robot.spec.actuators["x"]
    assert motor.kd**2 / motor.kp == pytest.approx(5000**2 / 200_000, rel=1e-3)
    assert "x" in findings["lowered_gains"]


@pytest.mark.parametrize(("name", "reach"), [("narrow-ctrlrange.xml", 0.3), ("soft-limits.urdf", 0.5)])
def test_targets_keep_to_the_narrowest_range(imported, name, reach):
    joint = imported(sample(name))[0].spec.joints["j"]
    assert joint.range == (-reach, reach)
    assert joint.fault_range == (-2 * reach, 2 * reach)


def test_ros2_control_states_limits_too(imported):
    bounds = '<param name="min">-{0}</param><param name="max"> {0} </param>'
    interfaces = "".join(
        f'<command_interface name="{name}">{bounds.format(size)}</command_interface>'
        for name, size in (("position", 0.4), ("effort", 2))
    )
    control = f'<ros2_control><joint name="j0">{interfaces}</joint></ros2_control></robot>'
    spec = imported(chain(1).replace("</robot>", control))[0].spec
    assert (spec.joints["j0"].range, spec.actuators["j0"].torque_limit) == ((-0.4, 0.4), 2)


def test_a_huge_placeholder_states_nothing(imported):
    limits = 'lower="-1e16" upper="1e16" effort="1e16" velocity="1e16"'
    spec = imported(chain(1).replace('lower="-1" upper="1" effort="5" velocity="5"', limits))[0].spec
    assert (spec.joints["j0"].range, spec.joints["j0"].velocity_limit) == (None, None)
    with pytest.raises(InputError, match="guess for j0"):
        require_confirmed_limits(spec)


def test_a_limb_that_bears_no_weight_is_not_guessed_a_legs_torque(imported):
    motors = imported(sample("imu-on-torso.xml").replace(' forcerange="-20 20"', ""))[0].spec.actuators
    assert all(motor.torque_limit_guessed for motor in motors.values())
    assert motors["waist"].torque_limit < motors["l_knee"].torque_limit / 4


def test_the_g1s_wrists_are_guessed_near_their_rating(imported, public_data):
    robot, findings = imported(public_data / "onnx-policies/unitree_rl_mjlab_g1/g1.xml")
    motors = robot.spec.actuators
    assert "sags" not in findings
    assert all(motor.torque_limit_guessed for motor in motors.values())
    assert 2.5 < motors["left_wrist_yaw_joint"].torque_limit <= 5


def test_an_imu_stays_on_the_torso_and_odometry_allows_for_the_waist(imported):
    robot, _ = imported(sample("imu-on-torso.xml"))
    assert {sensor.site for sensor in robot.spec.sensors.values()} == {"imu"}
    mj, data = at_home(robot)
    data.joint("waist").qpos, data.joint("waist").qvel = 0.7, 2.0
    data.joint("r_knee").qpos, data.joint("l_hip").qvel = 1.0, 1.5
    foot, imu = np.zeros((2, 6))
    mujoco.mj_forward(mj, data)
    mujoco.mj_objectVelocity(mj, data, mujoco.mjtObj.mjOBJ_SITE, mj.site(robot.spec.feet[0]).id, foot, 0)
    data.qvel[:3] -= foot[3:]  # so that the left foot stands still
    mujoco.mj_forward(mj, data)
    mujoco.mj_objectVelocity(mj, data, mujoco.mjtObj.mjOBJ_SITE, mj.site("imu").id, imu, 1)
    readings = {"joint_pos": data.qpos[7:], "joint_vel": data.qvel[6:]}
    readings |= {name: data.sensor(name).data for name in robot.spec.sensors}
    signals = {name: torch.tensor(values).float()[None] for name, values in readings.items()}
    estimate = estimators_of(robot)["base_velocity"](Step(robot.spec, signals, {}))
    assert estimate[0].numpy() == pytest.approx(imu[3:], abs=1e-4)
    assert np.linalg.norm(imu[3:]) > 0.3


def test_a_turned_imu_and_its_velocimeter_share_one_upright_frame(imported):
    robot, findings = imported(sample("imu-turned.xml"))
    (site,) = {sensor.site for sensor in robot.spec.sensors.values()}
    assert "base_velocity" in robot.spec.sensors
    assert at_home(robot)[1].site(site).xmat == pytest.approx(np.eye(3).ravel(), abs=1e-5)
    assert "'imu' is turned" in findings["turned_sensor"]


@pytest.mark.parametrize("name", ["feet-origin-at-ground.xml", "feet-unlimited-joint.xml"])
def test_each_shin_gets_a_foot_at_its_sole(imported, name):
    robot, _ = imported(sample(name))
    mj, data = at_home(robot)
    assert [body_of(mj, foot) for foot in robot.spec.feet] == ["l_shin", "r_shin"]
    assert all(data.site(foot).xpos[2] < 0.03 for foot in robot.spec.feet)


def test_the_feet_are_the_links_that_hold_the_shapes(imported):
    robot, _ = imported(sample("feet-wrong-link.urdf"), floating=True)
    assert robot.spec.feet == ("fl_foot", "fr_foot", "bl_foot", "br_foot")


def test_wheels_are_not_feet_and_a_lack_of_both_is_a_finding(imported):
    shin = (
        '<geom fromto="0 0 0 0 0 -0.18"/>\n          <geom type="box" pos="0 0 -0.21" size="0.09 0.04 0.01"/>'
    )
    wheel = '<geom type="cylinder" size="0.08 0.01" zaxis="0 1 0"/>'
    robot, findings = imported(sample("feet-unlimited-joint.xml").replace(shin, wheel))
    assert (robot.spec.feet, "l_shin, r_shin" in findings["wheels"]) == ((), True)
    robot, findings = imported(
        sample("feet-unlimited-joint.xml").replace(shin, wheel[:-2] + ' contype="0" conaffinity="0"/>')
    )
    assert (robot.spec.feet, "no_feet" in findings) == ((), True)


def test_scenery_is_left_out_with_a_finding(imported):
    stairs = '<geom name="step" type="box" size="1 1 .1"/><geom type="plane" size="0 0 1" euler="0 1 0"/>'
    floor = '<geom name="ground" type="plane" size="0 0 1" pos="0 0 -0.5"/>'
    table = '<body name="table"><geom size="0.2"/></body>'
    legged = sample("imu-turned.xml").replace("<worldbody>", f"<worldbody>{stairs}{floor}{table}")
    for source, floor_height in ((legged, 0), (pendulum(scenery=stairs + floor + table), -0.5)):
        robot, findings = imported(source)
        mj = at_home(robot)[0]
        assert (mj.body_geomnum[0], mj.geom("ground").pos[2]) == (1, floor_height)
        assert "step, 1 more" in findings["scenery"]
        assert "table" in findings["other_bodies"]


def test_the_go2s_staircase_is_left_out(imported, public_data):
    robot, findings = imported(public_data / "robot-descriptions/unitree_go2/scene.xml")
    assert (at_home(robot)[0].body_geomnum[0], "scenery" in findings) == (1, True)


def test_mujocos_errors_give_the_line_of_the_users_own_file(imported, tmp_path):
    (tmp_path / "motors.xml").write_text('<mujoco>\n<!-- one\ntwo -->\n<motor joint="j" gear="x"/></mujoco>')
    with pytest.raises(InputError, match=r"line 4 of motors\.xml"):
        imported(pendulum('<include file="motors.xml"/>'))


def test_the_stated_limit_of_joints_imports_and_one_more_is_refused(imported, monkeypatch):
    monkeypatch.setattr(engine_check, "_SECONDS", 0.04)
    robot, findings = imported(chain(64))
    assert (len(robot.spec.joints), "engines_agree" in findings) == (64, True)
    with pytest.raises(InputError, match="65 joints that move, and the limit is 64"):
        imported(chain(65))


def test_an_import_replaces_neither_an_included_file_nor_an_edited_robot(imported, tmp_path):
    (tmp_path / "robot.xml").write_text(pendulum())
    (tmp_path / "scene.xml").write_text('<mujoco><include file="robot.xml"/></mujoco>')
    with pytest.raises(InputError, match="which this command reads"):
        import_robot(tmp_path / "scene.xml", tmp_path / "robot.toml", overwrite=True)
    assert (tmp_path / "robot.xml").read_text() == pendulum()
    imported(pendulum())
    written = tmp_path / "out/robot.toml"
    written.write_text(written.read_text().replace("rate = 50", "rate = 100"))
    with pytest.raises(InputError, match="edited"):
        imported(pendulum())
    assert load_robot(written).spec.rate == 100


def test_a_massless_frame_is_drawn_as_nothing(imported):
    robot, _ = imported(pendulum().replace("</body>", '<body name="tip" pos="0 0 -.3"/></body>'))
    assert mujoco.MjModel.from_xml_string(robot.mjcf).body("tip").geomnum == 0
