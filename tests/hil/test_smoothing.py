"""The smoother, on robots whose true values are known."""

from dataclasses import replace

import mujoco
import numpy as np
import pytest
import torch
from toy_bundle import toy_bundle

from deploy.bundle import read_bundle
from deploy.recording import read_recording
from hil.data.windows import cut
from hil.diagnosis import dynamics
from hil.diagnosis.diagnosis import diagnose
from hil.diagnosis.dynamics import fit_dynamics
from hil.diagnosis.suspects import Belief, Inquest
from hil.faults.catalogue import parse_fault
from hil.fitting.fit import Fit, Information
from hil.fitting.replay import Replay
from hil.fitting.states import reading_noise
from hil.fitting.unknowns import STRETCH, Unknowns
from hil.rig.record import record_on_rig
from hil.smoothing.body import Body
from hil.smoothing.joints import Joints
from hil.smoothing.least_squares import Eliminated, Term
from hil.smoothing.smoother import can_smooth, smooth
from hil.smoothing.windows import even_windows
from sim_train.agent import Agent
from sim_train.drive import Drive
from sim_train.physics.model import Model
from sim_train.plant import Plant
from sim_train.scene import SCENE, scene_of
from sim_train.task_file import load_task


def record(bundle, folder, *faults, episodes=1, body=None, **options):
    if body:
        bundle = replace(bundle, files={**bundle.files, SCENE: body.model_dump_json().encode()})
    path, faults = folder / "rig.mcap", [*map(parse_fault, faults)]
    record_on_rig(bundle, "pybullet", path, episodes=episodes, faults=faults, overwrite=True, **options)
    return read_recording(path).episodes


def edited(scene, edit):
    spec = mujoco.MjSpec.from_string(scene.mjcf)
    edit(spec)
    return scene.model_copy(update={"mjcf": spec.to_xml()})


def smoothed(scene, episodes):
    unknowns = Unknowns(Model(scene.for_rig()))
    result = smooth(scene, episodes, unknowns)
    return result and unknowns.named(result.values)


@pytest.fixture(scope="module")
def bundle(bundle_path):
    return read_bundle(bundle_path)


@pytest.fixture(scope="module")
def quadruped():
    return Agent(load_task("quadruped")).scene


def test_the_banded_solution_is_the_dense_one():
    random, poses, nv, unknowns = np.random.default_rng(0), 9, 3, 4
    terms, rows = [], []
    for every, times, width in ((1, 7, 3), (2, 4, 2)):
        shapes = (times, 5, width * nv), (times, 5, unknowns), (times, 5)
        terms.append(term := Term(every, *(random.normal(size=shape) for shape in shapes)))
        term.by_value[..., 1:] *= every == 1
        for time in range(times):
            dense = np.zeros((5, poses * nv))
            dense[:, every * time * nv :][:, : width * nv] = term.by_path[time]
            rows.append(np.c_[dense, term.by_value[time], term.miss[time]])
    dense, values = np.concatenate(rows), random.normal(size=unknowns)
    path, (squares,), *_ = np.linalg.lstsq(dense[:, : poses * nv], -dense[:, poses * nv :] @ [*values, 1])

    eliminated = Eliminated(terms, np.zeros((poses, nv)))
    change = eliminated.path_change(values)
    np.testing.assert_allclose(change.ravel(), path, atol=1e-9)
    assert [*values, 1] @ eliminated.form @ [*values, 1] == pytest.approx(squares)
    assert sum(np.square(each.after(change, values)).sum() for each in terms) == pytest.approx(squares)


def test_the_slopes_by_mass_and_by_gravity_are_what_mujoco_gives(quadruped):
    body, random = Body(Model(quadruped.for_rig())), np.random.default_rng(0)
    start = body.moved(body.model.home[None], random.normal(0, 0.3, (1, body.mj.nv)))
    path = body.moved(start.repeat(5, 0), random.normal(0, 0.01, (5, body.mj.nv)))
    factors, slope = random.uniform(0.5, 2, body.mj.nbody - 1), np.array([0.1, -0.2])
    body.weigh(factors, 0.0, slope, 0.0)
    passage = body.along(path)
    by_mass = body.by_mass(passage, np.diff(passage.velocity, axis=0) / body.timestep)[..., 1:]
    heavier, steeper = random.uniform(0, 1, len(factors)), np.array([0.3, 0.2])
    for changed, expected in (
        ((factors + heavier, 0.0, slope), by_mass @ heavier),
        ((factors, 0.0, slope + steeper), body.by_slope(passage) @ steeper),
    ):
        body.weigh(*changed, 0.0)
        np.testing.assert_allclose(body.along(path).force - passage.force, expected, atol=1e-6)


def test_the_smoothers_motors_are_the_simulators(quadruped):
    flaws = {"kp_factor": 0.8, "kd_factor": 1.3, "strength": 0.9, "backlash": 0.02, "no_load_speed": 15.0}
    motors = {name: each.model_copy(update=flaws) for name, each in quadruped.robot.actuators.items()}
    scene = quadruped.model_copy(update={"robot": quadruped.robot.model_copy(update={"actuators": motors})})
    plant = Plant(scene)
    drive, rows = Drive(plant), []
    drive.reset(plant.everyone)
    for command in plant.home + torch.randn(60, 1, len(motors), generator=plant.generator):
        before = plant.position.clone(), plant.velocity.clone()
        plant.step(drive.torque(drive.pull(command), *before))
        rows.append(torch.cat([command, *before, plant.torque]))
    *given, delivered = torch.stack(rows, 1).numpy()
    joints = Joints(plant.model, Unknowns(plant.model), reading_noise(plant.model, 1.0))
    asked, saturated = joints._asked(*given)
    assert saturated.any() and (asked == 0).any()
    asked[0] = delivered[0]  # the simulator's motors start from rest
    lag = plant.parameters["motor_lag"][0].numpy()
    np.testing.assert_allclose(joints._lagged(asked, lag), delivered, atol=1e-3)


def test_friction_at_twice_its_range_is_named_on_a_free_joint(bundle, tmp_path):
    episodes = record(bundle, tmp_path, "friction:pole=0.0005", episodes=4)
    (cause,) = fit_dynamics(Model(scene_of(bundle)), episodes, 1.0).causes()
    assert (cause.kind, cause.joint, cause.size) == ("friction", "pole", pytest.approx(0.0005, rel=0.25))


def test_a_sloping_rail_is_no_wrong_zero(bundle, tmp_path):
    def lean(spec):
        spec.option.gravity = [0.5, 0, -9.8]

    scene = scene_of(bundle)
    (cause,) = fit_dynamics(Model(scene), record(bundle, tmp_path, body=edited(scene, lean)), 1.0).causes()
    assert cause.kind == "unexplained" and "slope of the ground along x" in cause.evidence


def test_a_spring_is_unexplained_unless_the_model_has_it(bundle, tmp_path):
    def spring(spec):
        spec.joint("cart").stiffness[0] = 3.0

    scene = scene_of(bundle)
    episodes = record(bundle, tmp_path, body=edited(scene, spring))
    (cause,) = fit_dynamics(Model(scene), episodes, 1.0).causes()
    assert cause.kind == "unexplained" and "spring on cart" in cause.evidence
    assert smoothed(edited(scene, spring), episodes)["motor_strength"] == pytest.approx(1, abs=0.05)


def test_an_encoder_with_the_wrong_scale_is_no_weak_motor(bundle, tmp_path):
    episodes = record(bundle, tmp_path, "encoder_scale:cart=0.9")
    (cause,) = diagnose(scene_of(bundle), episodes, {}).causes()
    assert cause.kind == "unexplained" and "scale of the encoder of cart" in cause.evidence


def test_an_added_armature_is_unexplained(quadruped, tmp_path):
    joints = quadruped.robot.joints
    heavy = joints | {"front_left_thigh": joints["front_left_thigh"].model_copy(update={"armature": 0.05})}
    body = quadruped.model_copy(update={"robot": quadruped.robot.model_copy(update={"joints": heavy})})
    home = np.array([each.home for each in joints.values()])
    toy = toy_bundle(quadruped.robot, offset=home, steps=150, scene=quadruped)
    episodes = record(toy, tmp_path, body=body, explore=True)
    (cause,) = fit_dynamics(Model(quadruped), episodes, 1.0).causes()
    assert cause.kind == "unexplained" and "armature of front_left_thigh" in cause.evidence


def test_joints_that_hold_still_show_no_fault_of_their_motors(tmp_path):
    scene = Agent(load_task("arm")).scene
    home = np.array([each.home for each in scene.robot.joints.values()])
    toy = toy_bundle(scene.robot, offset=home, steps=40, scene=scene)
    assert fit_dynamics(Model(scene), record(toy, tmp_path, episodes=10), 1.0).causes() == []


def test_an_arm_that_presses_on_its_table_is_fitted_where_it_moves(tmp_path):
    scene = Agent(load_task("arm")).scene
    home = np.array([each.home for each in scene.robot.joints.values()])
    pressing = home + np.array([0.3, 0.3, 0, 0.3, -0.3, 0.5])
    toy = toy_bundle(scene.robot, offset=pressing, steps=200, scene=scene)
    fitted = fit_dynamics(Model(scene), record(toy, tmp_path, episodes=5), 1.0)
    assert fitted.causes() == [] and fitted.windows < 60


@pytest.mark.parametrize(("strength", "named"), [(1.07, []), (0.7, [("motor_strength", "wrist_roll")])])
def test_a_damped_wrist_is_blamed_only_past_the_trained_range(tmp_path, strength, named):
    scene = Agent(load_task("arm")).scene
    home = np.array([each.home for each in scene.robot.joints.values()])
    toy = toy_bundle(
        scene.robot, offset=home + np.array([0.3, 0.3, 0, 0.3, -0.3, 0.5]), steps=30, scene=scene
    )
    episodes = record(toy, tmp_path, f"motor_strength:wrist_roll={strength}", episodes=10)
    assert [(each.kind, each.joint) for each in fit_dynamics(Model(scene), episodes, 1.0).causes()] == named


def test_a_negative_payload_leaves_a_light_body_some_mass(tmp_path):
    scene = Agent(load_task("arm")).scene
    home = np.array([each.home for each in scene.robot.joints.values()])
    episodes = record(toy_bundle(scene.robot, offset=home, steps=20, scene=scene), tmp_path)
    fit = Fit(Replay(scene, cut(episodes, scene.robot, 0.08, 4)))
    values, places = fit.unknowns.nominal.copy(), fit.unknowns.places
    values[places["mass"][-1]], values[places["payload"]] = 0.05, -1
    fit.move(values)
    assert np.abs(fit.misses).max() < 100


@pytest.mark.parametrize(("spread", "blamed"), [(0.01, [STRETCH]), (0.06, [])])
def test_an_encoders_scale_is_blamed_only_if_the_motion_resolves_it(bundle, spread, blamed):
    unknowns = Unknowns(Model(scene_of(bundle)))
    along = np.eye(len(unknowns.all))[unknowns.places[STRETCH][0]] * unknowns.scale / spread
    information = Information(np.outer(along, along), along * 0.6 / spread)
    inquest = Inquest(unknowns, information, Belief.of_training(unknowns))
    assert [each.suspect.kind for each in inquest.faults] == blamed


def test_windows_span_lost_ticks(bundle, tmp_path):
    episodes, robot = record(bundle, tmp_path, "packet_loss=0.05"), bundle.contract.robot
    windows = even_windows(episodes, robot, [1.6], 100)
    lost = np.isnan(windows.sensors["joint_pos"]).any(-1)
    assert len(windows) >= 5 and 0.02 < lost.mean() < 0.1
    assert np.isfinite(episodes[0].sensors["joint_pos"]).all()
    held = lost[:, 1:-1]
    np.testing.assert_array_equal(windows.command[:, 1:][held], windows.command[:, :-1][held])
    shaky = replace(
        episodes[0], device_time=episodes[0].device_time + 0.002 * (episodes[0].device_time % 0.04 > 0.01)
    )
    assert even_windows([shaky], robot, [1.6], 100) is None


def test_a_smoothed_run_and_a_replayed_one_can_be_compared(bundle, tmp_path, monkeypatch):
    model = Model(scene_of(bundle))
    weak, again = (record(bundle, tmp_path, "motor_strength=0.7", seed=seed) for seed in (1, 2))
    by_smoother = fit_dynamics(model, weak, 1.0)
    healthy = fit_dynamics(model, record(bundle, tmp_path), 1.0)
    monkeypatch.setattr(dynamics, "smooth", lambda *_: None)
    by_replay = fit_dynamics(model, again, 1.0)
    assert by_smoother.smoothed and not by_replay.smoothed
    assert by_replay.causes(by_smoother) == by_smoother.causes(by_replay) == []
    assert [each.kind for each in by_replay.causes(healthy)] == ["motor_strength"]


def test_three_faults_are_only_leads_where_nothing_says_how_well_they_fit(bundle, tmp_path):
    episodes = record(bundle, tmp_path, "motor_lag=0.02", "friction:cart=0.6", "encoder_offset:pole=0.03")
    fitted = fit_dynamics(Model(scene_of(bundle)), episodes, 1.0)
    assert len(fitted.causes()) == 3 and fitted.doubt() is None
    assert replace(fitted, smoothed=False, misfit=None).doubt().kind == "unexplained"


def test_a_legged_robot_with_a_turned_imu_has_its_weak_motor_and_payload_sized(quadruped, tmp_path):
    def turn(spec):
        spec.site("imu").quat = [0.5, 0.5, -0.5, 0.5]

    scene = edited(quadruped, turn)
    home = [joint.home for joint in scene.robot.joints.values()]
    toy = toy_bundle(scene.robot, offset=home, steps=130, scene=scene)
    faults = "motor_strength:rear_left_thigh=0.7", "payload=2"
    named = smoothed(scene, record(toy, tmp_path, *faults, explore=True))
    strengths = dict(zip(scene.robot.actuated, named["motor_strength"], strict=True))
    assert strengths.pop("rear_left_thigh") == pytest.approx(0.7, abs=0.03)
    assert list(strengths.values()) == pytest.approx([1] * 11, abs=0.04)
    assert named["payload"] + (named["mass"][0] - 1) * 6.8 == pytest.approx(2, abs=0.5)


def test_it_takes_only_robots_whose_every_force_it_can_account_for(bundle, quadruped):
    def flat_feet(spec):
        for geom in spec.geoms:
            if geom.type == mujoco.mjtGeom.mjGEOM_SPHERE:
                geom.type, geom.size = mujoco.mjtGeom.mjGEOM_BOX, [0.02] * 3

    def loose_part(spec):
        spec.body("pole").add_joint(axis=[1, 0, 0])

    cartpole = scene_of(bundle)
    assert can_smooth(Model(cartpole)) and can_smooth(Model(quadruped))
    for scene in (edited(quadruped, flat_feet), edited(cartpole, loose_part), Agent(load_task("arm")).scene):
        assert not can_smooth(Model(scene))
