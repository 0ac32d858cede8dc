"""The fit's equations against the simulator's, and its one table against training's."""

from dataclasses import replace

import numpy as np
import pytest
from diagnosing import against_approved, parameters_of
from scipy.spatial.transform import Rotation
from small import EXAMPLES
from toy_bundle import toy_bundle

from deploy.recording.reader import read_recording
from driftgate import Terrain
from firmware_bridge.robot.spec import Uncertainty
from hil.diagnosis.sampled_robots import ERROR_ROBOTS, SampledRobots
from hil.faults.catalogue import parse_fault
from hil.rig.station import Station
from hil.sysid.inverse_dynamics.contact_forces import at_stops
from hil.sysid.inverse_dynamics.equations import Equations
from hil.sysid.inverse_dynamics.excitation import poorly_excited
from hil.sysid.inverse_dynamics.fit import misfit_of, trajectory_of
from hil.sysid.inverse_dynamics.joint_forces import position_noise
from hil.sysid.inverse_dynamics.noise import Noise
from sim_train.agent.agent import Agent
from sim_train.agent.task_file import load_task
from sim_train.robots.load import load_robot
from sim_train.sim.actuator import has_inner_target
from sim_train.world.randomization import QUANTITIES
from sim_train.world.scene import Scene

SO101 = load_robot(EXAMPLES / "so101/robot.toml")
# Under noisy commands, a servo at its acceleration limit has a state that no recording gives.
UNLIMITED = {
    name: each.model_copy(update={"acceleration_limit": None}) for name, each in SO101.spec.actuators.items()
}
SCENES = {
    "quadruped": lambda: Agent(load_task("quadruped")).scene,
    "so101": lambda: Scene(robot=SO101.spec.model_copy(update={"actuators": UNLIMITED}), mjcf=SO101.mjcf),
}


def shaken(scene, folder, *faults, episodes=1, seed=0):
    """Noisy commands about the home pose, through the firmware."""
    home = {name: joint.home for name, joint in scene.robot.joints.items()}
    std = 0.08 if has_inner_target(scene.robot) else 0.25  # a servo's profile must be able to follow
    starts = [home] * episodes
    toy = toy_bundle(scene.robot, offset=[*home.values()], starts=starts, steps=120, scene=scene, std=std)
    station = Station("mujoco", [*map(parse_fault, faults)])
    station.record(toy, folder / "rig.mcap", episodes, explore=True, seed=seed, overwrite=True)
    return read_recording(folder / "rig.mcap").episodes


@pytest.fixture(scope="module", params=SCENES)
def motion(request, tmp_path_factory):
    scene = SCENES[request.param]()
    parameters = parameters_of(scene)
    return parameters, trajectory_of(
        parameters, shaken(scene, tmp_path_factory.mktemp("motion"), "sensor_noise=0")
    )


def test_the_simulators_own_motion_leaves_little_unexplained_and_a_weak_motor_much_more(motion):
    parameters, trajectory = motion
    weak = parameters.nominal.copy()
    weak[parameters.indices["motor_strength"]] = np.log(0.5)
    right, wrong = (misfit_of(parameters, trajectory, each) for each in (parameters.nominal, weak))
    assert right.gain_over(wrong).total > 1
    if not parameters.model.floating:  # on its four feet, no joint's force is seen by itself
        assert right.by_joint().max() < 0.25 < wrong.by_joint().min()


@pytest.mark.parametrize("motion", ["quadruped"], indirect=True)
@pytest.mark.parametrize(("pitch", "terrain"), [(0.1, None), (0.3, Terrain(kind="rough", height=0.05))])
def test_feet_that_bear_the_robot_touch_the_ground_though_they_are_above_the_lowest(motion, pitch, terrain):
    parameters, trajectory = motion
    parameters = parameters_of(parameters.model.scene.model_copy(update={"terrain": terrain}))
    attitude = Rotation.from_quat(trajectory.attitude.reshape(-1, 4), scalar_first=True)
    pitched = (attitude * Rotation.from_rotvec([0, pitch, 0])).as_quat(scalar_first=True)
    tilted = replace(trajectory, attitude=pitched.reshape(trajectory.attitude.shape))
    level, biased = (misfit_of(parameters, each, parameters.nominal) for each in (trajectory, tilted))
    assert level.gain_over(biased).total < 5


@pytest.mark.parametrize("motion", ["so101"], indirect=True)
def test_a_joint_that_is_put_past_its_stop_makes_the_fit_no_better(motion):
    parameters, trajectory = motion
    reverses_the_gripper = np.diag([1, 1, 1, 1, 1, -1])
    past_its_stop = trajectory.rewired(reverses_the_gripper, reverses_the_gripper)
    assert at_stops(parameters.model, past_its_stop)[:, -1].min() == pytest.approx(1)
    right, wrong = (misfit_of(parameters, each, parameters.nominal) for each in (trajectory, past_its_stop))
    assert wrong.gain_over(right).total < 0.1


def test_the_jacobian_is_the_residuals(motion):
    parameters, trajectory = motion
    values = parameters.nominal + 0.2 * parameters.scale * (parameters.nominal <= parameters.lower_bound)
    equations = Equations(parameters, trajectory)
    residual = equations.residual(values)
    weights = Noise(residual, trajectory.piece).weights
    jacobian = equations.jacobian(np.zeros(residual.unknown.shape[::2]), weights)[0]
    for kind, places in parameters.indices.items():
        for place in (places[0], places[-1]):
            step = 0.01 * parameters.scale[place] * (np.arange(len(values)) == place)
            slope = (Equations(parameters, trajectory).residual(values + step).force - residual.force) / step[
                place
            ]
            allowed = 0.3 if kind == "encoder_offset" else 0.02  # a zero's is taken at the mean state
            assert np.linalg.norm(jacobian[..., place] - slope) <= allowed * np.linalg.norm(slope) + 1e-3, (
                kind
            )


def test_all_that_training_randomises_is_allowed_for():
    """The sampled robots differ in each, as training's do, and the fit has a range for each that it sees."""
    assert set(Uncertainty.model_fields) <= set(QUANTITIES)
    # With no prior, a large fault would count as too slight to see, and something else would be blamed.
    assert all(quantity.prior for quantity in QUANTITIES.values() if quantity.in_equations)
    parameters = parameters_of(SCENES["quadruped"]())
    robots = SampledRobots(parameters, 1)
    for kind, (low, high) in parameters.model.scene.robot.uncertainty:
        assert low < high, kind
        if QUANTITIES[kind].in_equations:
            places, truth = parameters.indices[kind], robots.truth[:, parameters.indices[kind]]
            assert (parameters.low[places] - 1e-6 <= truth).all() and (
                truth <= parameters.high[places] + 1e-6
            ).all()
            assert (np.ptp(truth, axis=0) > 0.7 * (parameters.high - parameters.low)[places]).all(), kind
        else:
            assert np.ptp(robots.plant.parameters[kind][:ERROR_ROBOTS].numpy()) > 0.7 * (high - low), kind


@pytest.mark.parametrize("has_acceleration_limit", [False, True])
def test_a_servo_whose_gain_has_halved_is_named(tmp_path, has_acceleration_limit):
    scene = Scene(robot=SO101.spec, mjcf=SO101.mjcf) if has_acceleration_limit else SCENES["so101"]()
    approved = shaken(scene, tmp_path, episodes=3)
    cause, *others = against_approved(
        scene, shaken(scene, tmp_path, "motor_gain:elbow_flex=0.5", episodes=3, seed=1), approved
    ).causes
    assert (cause.kind, cause.joint, cause.size) == ("motor_gain", "elbow_flex", pytest.approx(0.5, abs=0.06))
    # At their acceleration limits the fit never settles, and rounding decides if a false second cause shows.
    assert has_acceleration_limit or not others


def test_a_motor_whose_torque_is_only_its_encoders_noise_is_poorly_excited(motion):
    parameters, trajectory = motion
    assert not poorly_excited(parameters, trajectory, 1)
    position, command = trajectory.position.copy(), trajectory.command.copy()
    noise = position_noise(parameters.model)[-1]
    position[..., -1], command[:, -1] = np.random.default_rng(0).normal(0, noise, position.shape[:2]), 0
    held = replace(trajectory, position=position, command=command)
    last = parameters.model.scene.robot.actuated[-1]
    assert poorly_excited(parameters, held, 1) == {last}
    noisier = replace(held, position=position * np.r_[np.ones(position.shape[-1] - 1), 30])
    assert last in poorly_excited(parameters, noisier, 30) - poorly_excited(parameters, noisier, 1)
