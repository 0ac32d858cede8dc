"""Each layer of the diagnosis, on recordings of noisy commands. It needs no trained policy."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from diagnosing import against_approved, against_training
from scipy.spatial.transform import Rotation
from toy_bundle import toy_bundle

from deploy.bundle.bundle_file import read_bundle
from deploy.recording.reader import Readings, read_recording
from hil.diagnosis import wiring_faults
from hil.diagnosis.gyro import check_imu
from hil.diagnosis.link_faults import as_applied
from hil.diagnosis.measurement import check_measurements
from hil.diagnosis.noise import check_noise
from hil.faults.catalogue import parse_fault
from hil.faults.inject import FaultyEnv
from hil.rig.station import Station
from hil.sysid.inverse_dynamics.misfit import Gain
from sim_train.agent.agent import Agent
from sim_train.agent.simulated_policy import SimulatedPolicy
from sim_train.agent.task_file import load_task
from sim_train.evaluation.trace import keeping, run_episodes
from sim_train.sim.plant import Plant
from sim_train.sim.starts import ScriptedStarts
from sim_train.world.scene import scene_of


def recorded(bundle, folder, *faults, rig="pybullet", **options):
    path = folder / "rig.mcap"
    Station(rig, [*map(parse_fault, faults)], **options).record(bundle, path, 1, overwrite=True)
    return read_recording(path)


def faulty(measurements):
    return [each.cause for each in check_measurements(measurements, {}) if each.is_fault]


@pytest.fixture(scope="module")
def bundle(bundle_path):
    return read_bundle(bundle_path)


@pytest.fixture
def causes_of(bundle, tmp_path):
    def causes_of(*faults):
        recording = recorded(bundle, tmp_path, *faults)
        return against_training(bundle, recording.episodes, recording.counters, recording.idle).causes

    return causes_of


@pytest.mark.parametrize(
    "faults",
    [
        ("delay=0.03", "motor_lag:cart=0.02"),
        ("packet_loss=0.06", "payload=0.08"),
        ("spikes=0.1", "friction:cart=0.6"),
        ("joint_sign=cart", "encoder_offset:pole=0.08"),
    ],
)
def test_two_faults_at_once_are_both_named_with_their_joints_and_sizes(causes_of, faults):
    found = [each.fault for each in causes_of(*faults)]
    for fault, named in zip(map(parse_fault, faults), found, strict=True):
        assert (named.kind, named.joint) == (fault.kind, fault.joint)
        assert named.value == pytest.approx(fault.value, rel=0.4)  # a share of 500 samples is rough


@pytest.mark.parametrize(
    ("fault", "hint"), [("velocity_scale=0.7", "0.70 times"), ("motor_sign=cart", "still misses")]
)
def test_a_fault_outside_the_catalogue_is_unexplained(causes_of, fault, hint):
    first, *rest = causes_of(fault)
    assert first.kind == "unexplained" and hint in first.evidence
    assert all(each.confirmed is False for each in rest if each.fault)


@pytest.mark.parametrize("fault", ["sensor_noise=5", "spikes=0.1"])
def test_the_sensors_of_a_robot_that_could_not_start_are_judged_at_rest(bundle, tmp_path, fault):
    faults, path = [*map(parse_fault, ["joint_swap=cart,pole", fault])], tmp_path / "rig.mcap"
    Station("mujoco", faults).record(bundle, path, 3)
    recording = read_recording(path)
    assert [each.steps for each in recording.episodes] == [0] * 3
    assert [each.steps for each in recording.idle] == [bundle.contract.robot.rate] * 3
    causes = against_training(bundle, recording.episodes, idle=recording.idle).causes
    assert [each.kind for each in causes] == [each.kind for each in faults]


@pytest.mark.parametrize("loss", [0.0, 0.08])
def test_the_firmwares_torque_shows_which_commands_were_lost(bundle, tmp_path, loss):
    (episode,) = recorded(bundle, tmp_path, f"packet_loss={loss}", rig="mujoco").episodes
    applied = as_applied(episode, bundle.contract.robot).command
    lost = np.flatnonzero((applied != episode.command).any(-1))
    assert len(lost) / episode.steps == pytest.approx(loss, rel=0.5)
    np.testing.assert_array_equal(applied[lost], applied[lost - 1])


def test_the_jolts_of_the_only_quiet_joint_are_not_spikes(bundle, tmp_path):
    robot, (episode,) = bundle.contract.robot, recorded(bundle, tmp_path, rig="mujoco").episodes
    random, ticks = np.random.default_rng(0), len(episode.device_time)
    speed = random.normal(0, 30, (10 * ticks, 2))  # ten times a tick. The pole shakes throughout
    speed[:, 0] = np.repeat(np.arange(ticks) % 40 > 30, 10) * np.resize([9] * 13 + [-9] * 13, 10 * ticks)
    position = speed.cumsum(0) * robot.period / 10
    shaking = replace(episode, sensors={"joint_pos": position[::10], "joint_vel": speed[::10]})
    (spikes,) = (each for each in check_noise([shaking], robot) if each.cause.kind == "spikes")
    assert not faulty([spikes])


def test_the_breaks_in_a_stiff_loops_chatter_are_not_spikes(bundle, tmp_path):
    robot, (episode,) = bundle.contract.robot, recorded(bundle, tmp_path, rig="mujoco").episodes
    ticks = np.arange(len(episode.device_time))
    swing = 20 * max(joint.velocity_noise for joint in robot.joints.values())
    speed = np.random.default_rng(0).uniform(-swing, swing, (len(ticks), 2))  # the pole shakes throughout
    speed[:, 0] = swing * (-1.0) ** ticks * np.where(ticks % 15, 1, 4)  # too fast to show in the position
    chattering = replace(episode, sensors={"joint_pos": 0 * speed, "joint_vel": speed})
    (spikes,) = (each for each in check_noise([chattering], robot) if each.cause.kind == "spikes")
    assert spikes.size < 0.01


@pytest.mark.parametrize(("hidden", "scale", "contradicted"), [(0.3, 1.0, False), (0.0, 0.75, True)])
def test_jolts_between_readings_are_no_wrong_scale_of_the_rate(bundle, tmp_path, hidden, scale, contradicted):
    robot, (episode,) = bundle.contract.robot, recorded(bundle, tmp_path, rig="mujoco").episodes
    phase = np.arange(len(episode.device_time))[:, None].repeat(2, 1) * np.pi / 10  # a stride of 20 ticks
    position = np.sin(phase) + [hidden, 0] * np.sign(np.sin(phase + 0.1))
    speed = scale * np.cos(phase) * np.pi / 10 / robot.period
    walking = replace(episode, sensors={"joint_pos": position, "joint_vel": speed})
    assert any(each.kind == "unexplained" for each in faulty(check_noise([walking], robot))) == contradicted


@pytest.fixture(scope="module")
def swaying():
    """A quadruped that stands and leans further and further, for 2 s."""
    scene = Agent(load_task("quadruped")).scene
    home = np.array([joint.home for joint in scene.robot.joints.values()])
    lean = np.array([1, 0, 2, 1, 0, 2, 1, 0, -2, 1, 0, -2]) * 0.002
    return scene, toy_bundle(scene.robot, offset=home, slope=lean, steps=100, scene=scene)


def test_a_wrong_imu_is_named_and_undone(swaying, tmp_path):
    scene, toy = swaying
    sound = recorded(toy, tmp_path, rig="mujoco").episodes
    assert check_imu(sound, scene.robot)[0] == [] and not faulty(check_imu(sound, scene.robot)[1])

    wrong = recorded(toy, tmp_path, "imu_order=xyzw", "gyro_scale=57.3", rig="mujoco").episodes
    (cause,), (measurement,), (mended,) = check_imu(wrong, scene.robot)
    assert cause.kind == "imu_order" and faulty([measurement])
    assert measurement.size == pytest.approx(57.3, rel=0.15)
    np.testing.assert_allclose(mended.sensors["orientation"], sound[0].sensors["orientation"], atol=1e-5)


def test_the_gyros_scale_is_measured_on_a_robot_that_only_sways_a_little(swaying):
    robot = swaying[0].robot
    time = np.arange(1500) * robot.period
    phase = np.outer(time, [5.0, 7.0, 3.0])
    noise = np.random.default_rng(0).normal(0, 0.01, phase.shape)
    orientation = Rotation.from_rotvec(0.02 * np.sin(phase) + noise).as_quat(scalar_first=True)
    gyro = 1.3 * 0.02 * np.cos(phase) * [5.0, 7.0, 3.0]
    readings = Readings(sensors={"orientation": orientation, "gyro": gyro}, device_time=time, delay=0 * time)
    _, (measurement,), _ = check_imu([readings], robot)
    assert measurement.size == pytest.approx(1.3, rel=0.05)


@pytest.mark.parametrize("faults", [(), ("imu_order=xyzw",), ("gyro_scale=57.3",)])
def test_a_wrong_imu_is_named_on_a_robot_that_tips_over_at_once(swaying, tmp_path, faults):
    scene = swaying[0]
    home = np.array([joint.home for joint in scene.robot.joints.values()])
    fold = np.array([0, 1, -2, 0, -1, 1] * 2) * 0.02
    toy = toy_bundle(scene.robot, offset=home, slope=fold, steps=30, scene=scene)
    causes, measurements, _ = check_imu(recorded(toy, tmp_path, *faults).episodes, scene.robot)
    named = [*causes, *faulty(measurements)]
    assert measurements and [each.kind for each in named] == [parse_fault(each).kind for each in faults]


@pytest.mark.parametrize("joints", ["front_left_calf,rear_right_calf", "front_left_hip,rear_right_thigh"])
def test_swapped_joints_of_a_floating_robot_are_named_from_two_seconds(swaying, tmp_path, joints):
    scene, toy = swaying
    sound, swapped = (recorded(toy, tmp_path, *faults).episodes for faults in ((), (f"joint_swap={joints}",)))
    assert str(against_approved(scene, swapped, sound).causes[0].fault) == f"joint_swap={joints}"


@pytest.mark.parametrize("steps", [3, 100])
def test_swapped_joints_with_different_gains_are_named(tmp_path, steps):
    scene, swap = Agent(load_task("arm")).scene, "joint_swap=elbow,wrist_pitch"
    home = {name: joint.home for name, joint in scene.robot.joints.items()}
    toy = toy_bundle(scene.robot, offset=[*home.values()], starts=[home], steps=steps, scene=scene)
    sound, swapped = (recorded(toy, tmp_path, *faults).episodes for faults in ((), (swap,)))
    assert len(swapped[0].command) > 1
    assert str(against_approved(scene, swapped, sound).causes[0].fault) == swap


@pytest.mark.parametrize(
    ("gain", "excess", "is_mistake"),
    [(4, 1.3, True), (4, 5, False), (0, 1.3, False), (0, 0.9, True), (-4, 0.9, False)],
)
def test_a_wiring_mistake_needs_two_signs_that_agree(monkeypatch, gain, excess, is_mistake):
    monkeypatch.setattr(wiring_faults, "_mends_joints", lambda *_: False)  # as with a servo's rough model
    as_read = SimpleNamespace(excess=6, is_healthy=False)
    undone = SimpleNamespace(excess=excess, is_above_suspicion=excess < 1)
    candidate = wiring_faults._Candidate(parse_fault("joint_swap=a,b"), undone, Gain(gain, soles=0), gain)
    assert wiring_faults._is_convincing(candidate, as_read) == is_mistake


def test_less_friction_than_the_approved_run_had_is_no_negative_friction(bundle, tmp_path):
    stiff, free = (recorded(bundle, tmp_path, *faults).episodes for faults in (["friction:cart=0.8"], []))
    (cause,) = against_approved(scene_of(bundle), free, stiff).causes
    assert (cause.kind, cause.as_json()["size"]) == ("unexplained", None)
    assert "lower friction of cart" in cause.evidence


def test_a_fault_of_the_stated_sensitivity_is_named(bundle, causes_of, tmp_path):
    sensitivity = against_training(
        bundle, recorded(bundle, tmp_path, placed_within={}).episodes
    ).sensitivity()
    smallest = {(each.kind, each.joint): each.size for each in sensitivity}
    assert smallest["encoder_offset", "cart"] is None  # a cart's place changes no force
    for kind in ("motor_strength", "friction"):
        assert [each.kind for each in causes_of(f"{kind}:cart={smallest[kind, 'cart']}")] == [kind]


@pytest.mark.parametrize("fault", ["joint_sign=pole", "delay=0.06", "friction:cart=2"])
def test_a_batch_with_a_fault_moves_as_the_rig_with_it_does(bundle, tmp_path, fault):
    faults = [fault, "sensor_noise=0"]
    rig = recorded(bundle, tmp_path, *faults, rig="mujoco").episodes[0].sensors["joint_pos"]
    simulated_policy = SimulatedPolicy.of_bundle(bundle)
    plant = Plant(simulated_policy.scene.for_rig(), count=2)
    starts = ScriptedStarts(plant.scene, [bundle.script.episodes[0].model_copy(update={"steps": 30})] * 2)
    env = FaultyEnv(plant, starts, [[*map(parse_fault, faults)], []], simulated_policy.scorer)
    faulty, healthy = (
        run_episodes(env, simulated_policy.policy, bundle.contract, keeping("joint_pos"))
        .rows["joint_pos"]
        .unbind(1)
    )
    torch.testing.assert_close(faulty[:20], torch.tensor(rig[:20]), atol=0.005, rtol=0)
    assert (faulty - healthy).abs().max() > 0.05
