"""The one motor law: against the firmware's C, a hobby servo's own equations, and a rig."""

import numpy as np
import pytest
import torch
from small import EXAMPLES
from toy_bundle import toy_bundle

from deploy.recording.reader import read_recording
from firmware_bridge.errors import InputError
from hil.data.windows import cadences_of
from hil.faults.catalogue import parse_fault
from hil.rig.station import Station
from sim_train.agent.task_file import load_task
from sim_train.robots.load import load_robot
from sim_train.sim import actuator
from sim_train.sim.env import Env
from sim_train.sim.plant import Plant
from sim_train.sim.starts import ScriptedStarts
from sim_train.world.model import Model
from sim_train.world.randomization import Parameters
from sim_train.world.scene import Scene


def scene_of(name):
    robot = load_robot(EXAMPLES / name / "robot.toml" if name in ("so101", "xl330") else name)
    return Scene(robot=robot.spec, mjcf=robot.mjcf).for_rig()


def motors_of(scene):
    values = {name: each[0].numpy() for name, each in Parameters(Model(scene), 1).items()}
    return actuator.motors_of(scene.robot, values, np.array)


def recorded(scene, folder, physics, offset, *faults, **options):
    home = {name: joint.home for name, joint in scene.robot.joints.items()}
    toy = toy_bundle(scene.robot, offset=offset, starts=[home], steps=30, scene=scene)
    faults = [*map(parse_fault, ["sensor_noise=0", *faults])]
    Station(physics, faults, **options).record(toy, folder / "r.mcap", 1, overwrite=True)
    return toy, read_recording(folder / "r.mcap")


@pytest.mark.parametrize(("name", "offset"), [("cartpole", [3.0]), ("arm", [1.0, 0.3, 1.5, -0.8, 0.2, 0.1])])
def test_the_drives_torque_is_what_the_firmware_computes_even_on_a_robot_with_other_gains(
    name, offset, tmp_path
):
    scene = scene_of(name)
    _, recording = recorded(scene, tmp_path, "mujoco", offset, drawn=True)
    (episode,), columns = recording.episodes, Model(scene).actuated
    position, velocity = (episode.sensors[each][3:, columns] for each in ("joint_pos", "joint_vel"))
    ours = actuator.drive_torque(motors_of(scene), episode.command[-1], position, velocity)
    np.testing.assert_allclose(ours, episode.torque[3:], atol=1e-4)
    assert recording.robot.actuators == scene.robot.actuators  # the true gains stay hidden


@pytest.mark.parametrize("error", [0.05, -0.3, 3.0])
@pytest.mark.parametrize("speed", [0.0, 4.0, -30.0])
def test_an_xl330_gives_the_torque_of_its_voltage(error, speed):
    motors = motors_of(scene_of("xl330"))
    duty = np.clip(400 * error * 4096 / (2 * np.pi) / 256 / 885, -1, 1)
    asked = actuator.drive_torque(motors, np.array([error]), np.zeros(1), np.array([speed]))
    given = actuator.motor_torque(motors, asked, np.array([speed]))
    assert given[0] == pytest.approx(0.366 * (7.4 * duty - 0.366 * speed) / 2.811, rel=1e-5)


def test_a_servos_target_keeps_within_its_limits_and_arrives():
    motors, (target, speed), speeds = motors_of(scene_of("so101")), np.zeros((2, 6)), []
    for _ in range(100):
        target, speed = actuator.inner_target(motors, target, speed, np.ones(6), actuator.STREAMED, 0.005)
        speeds.append(speed[0])
    assert max(speeds) == pytest.approx(5.29) and np.abs(np.diff(speeds)).max() / 0.005 < 39.0
    assert target == pytest.approx(1, abs=1e-3)


@pytest.mark.parametrize("physics", ["mujoco", "pybullet"])
@pytest.mark.parametrize(("name", "offset"), [("xl330", [1.2]), ("so101", [1.0, -0.4, 0.2, 0.5, -1.0, 0.3])])
def test_servos_move_on_a_rig_as_they_do_in_training(name, offset, physics, tmp_path):
    scene = scene_of(name)
    toy, recording = recorded(scene, tmp_path, physics, offset)
    plant = Plant(scene)
    plant.parameters["sensor_noise"].zero_()
    env = Env(
        plant,
        None,
        ScriptedStarts(scene, [toy.script.episodes[0].model_copy(update={"goal": ()})]),
        resample=False,
    )
    env.start()
    trained = torch.cat([env.step(torch.tensor([offset])).signals["joint_pos"] for _ in range(29)])
    np.testing.assert_allclose(recording.episodes[0].sensors["joint_pos"][1:30], trained, atol=0.03)


def test_a_loaded_servo_sticks_short_of_its_target_and_more_so_at_a_lower_gain(tmp_path):
    scene = scene_of("xl330")
    ends = [
        recorded(scene, tmp_path, "mujoco", [1.2], f"motor_gain={gain}")[1].episodes[0] for gain in (1, 0.5)
    ]
    full, halved = (each.sensors["joint_pos"][:, 0].max() for each in ends)
    assert 0.3 < halved < 0.85 * full < 1.2


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"xl330"\np_gain', '"xl331"\np_gain', "Did you mean 'xl330'"),
        ("p_gain = 400", 'p_gain = "400"', "p_gain must be a number above 0"),
        ("p_gain = 400", 'kind = "drive"', "only a servo has load_friction"),
    ],
)
def test_a_bad_servo_is_explained(tmp_path, old, new, message):
    (tmp_path / "robot.toml").write_text((EXAMPLES / "xl330/robot.toml").read_text().replace(old, new))
    with pytest.raises(InputError, match=message):
        load_robot(tmp_path / "robot.toml")


def inner_speeds(sent):
    """At each of the four physics steps for which each command is in force."""
    commands = np.outer(sent, np.ones(6))
    by_step = (values.repeat(4, axis=0) for values in (commands, cadences_of(commands)))
    targets = np.array(list(actuator.inner_targets(motors_of(scene_of("so101")), *by_step, 0.005)))
    return np.diff(targets[:, 0], prepend=sent[0]).reshape(-1, 4) / 0.005


def test_a_streamed_command_is_ramped_to_until_it_is_sent_twice():
    *_, streamed, repeated = inner_speeds([0, 1e-9, 1, 1])
    assert streamed == pytest.approx(38.96 * 0.005 * np.arange(1, 5), rel=1e-3)
    assert repeated == pytest.approx(5.29)


def test_a_step_that_ends_a_hold_starts_at_once_and_leaves_room_to_brake():
    assert inner_speeds([0, 0, 1])[-1] == pytest.approx(5.29)
    speeds = inner_speeds([0, 0, *(0.12 + 1e-6 * np.arange(10))])
    assert speeds[2, 0] == pytest.approx((2 * 38.96 * 0.12) ** 0.5, rel=1e-3)
    assert np.cumsum(speeds * 0.005).max() < 0.14


def test_an_arm_of_hobby_servos_trains_with_a_longer_memory(tmp_path):
    discounts = {}
    for name, robot in (("servos", EXAMPLES / "so101/robot.toml"), ("drives", "arm")):
        task = tmp_path / f"{name}.toml"
        task.write_text(f'format = 1\nrobot = "{robot}"\ntask = "reach"\n')
        discounts[name] = load_task(task).train.discount
    assert discounts["servos"] > discounts["drives"]
