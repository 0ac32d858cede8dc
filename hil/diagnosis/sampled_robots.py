"""The diagnosis's own error, measured on healthy simulated robots whose parameters it is not told."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import torch

from deploy.recording.reader import RecordedEpisode
from firmware_bridge.robot.spec import Scatter
from hil.data.windows import Windows, cut_windows
from hil.diagnosis.measurement import Measurement
from hil.diagnosis.noise import nominal_noise
from hil.diagnosis.sensors import check_sensors
from hil.stats import Values
from hil.sysid.core.base_orientation import can_be_fitted
from hil.sysid.core.parameters import ParameterSet, longest_delay, randomised_range
from hil.sysid.inverse_dynamics.equations import Equations
from hil.sysid.inverse_dynamics.fit import fit_equations, trajectory_of
from hil.sysid.inverse_dynamics.misfit import Misfit
from hil.sysid.inverse_dynamics.trajectory import LENGTH_FALLBACKS, PIECE, Trajectory
from hil.sysid.model_error import NullModel, SampledFit, healthy_ranges, of_sampled_robots
from hil.sysid.simulation import replay, set_parameters
from sim_train.evaluation.population import sample_robots
from sim_train.progress import Progress, begin_stage
from sim_train.sim.plant import Plant
from sim_train.threads import over_cores
from sim_train.world.randomization import QUANTITIES

ERROR_ROBOTS = 48  # healthy robots, on which the estimates' error is measured
SECONDS = 30.0  # of each one's motion
STAGE = "Measuring the gate's own error"


class SampledRobots:
    """The first `ERROR_ROBOTS` robots that domain randomisation samples, each with unmodelled effects added.

    There are three such effects. Each parameter that training does not randomise is moved at random, within
    its tolerance. The ground is by turns the hardest, the model's own and the softest. And the PD loops feel
    their encoders' noise.

    The plant is a batch of simulations. It has `copies` of these robots, one set after another.
    """

    def __init__(self, parameters: ParameterSet, copies: int) -> None:
        self.parameters = parameters
        self.plant = plant = Plant(parameters.model.scene.on_every_level(), count=ERROR_ROBOTS * copies)
        sample_robots(plant, ERROR_ROBOTS)
        # A drive's loop shakes a light joint with its own encoder's noise, which biases the fit of its gains.
        plant.noisy_loop = any(motor.kp or motor.kd for motor in plant.scene.robot.actuators.values())

        random = np.random.default_rng(0)
        self.truth = random.uniform(parameters.low, parameters.high, (ERROR_ROBOTS, len(parameters)))
        for kind, (low, high) in plant.scene.robot.uncertainty:
            if kind in parameters.indices and low < high:
                sampled = plant.parameters[kind][:ERROR_ROBOTS].double().numpy()
                self._keep_sampled(kind, (sampled - low) / (high - low))
        delay = parameters.indices["delay"]
        self.truth[:, delay] = np.round(self.truth[:, delay] / plant.timestep) * plant.timestep
        # A gait may suffer only on the softest ground, where too few of so small a random sample would stand.
        softest = 1 / (1 - QUANTITIES["ground_softness"].tolerance)
        softness = np.resize([1 / softest, 1.0, softest], ERROR_ROBOTS)
        set_parameters(plant, parameters, self.truth, softness)

    def delay(self, robot: int) -> float:
        """Return this robot's true delay from a reading to its command, in s."""
        return float(self.truth[robot, self.parameters.indices["delay"][0]])

    def _keep_sampled(self, kind: str, shares: Values) -> None:
        """Take the population's own values of this kind, which are given as shares of training's range."""
        columns = self.parameters.columns[kind]
        indices = self.parameters.indices[kind]
        low, high = (end[columns] for end in randomised_range(self.parameters.model, kind))
        sampled = self.parameters.to_internal(kind, low + shares[:, columns] * (high - low))
        self.truth[:, indices] = np.where(low < high, sampled, self.truth[:, indices])

    def measure(self, recorded: Sequence[Sequence[RecordedEpisode]], progress: Progress) -> NullModel:
        """Measure and fit each robot's episodes, and return the null model that their errors give."""
        parameters = self.parameters
        healthy = healthy_ranges(parameters)
        advance = begin_stage(progress, STAGE, f"fitting {ERROR_ROBOTS} simulated robots")

        def measure_robot(robot: int) -> tuple[list[Measurement], SampledFit | None]:
            advance(robot / ERROR_ROBOTS)
            sensors = check_sensors(self.plant.scene.robot, recorded[robot], {})
            trajectory = trajectory_of(parameters, sensors.episodes)
            return sensors.measurements, self._fit(robot, trajectory, healthy) if trajectory else None

        results = over_cores([partial(measure_robot, robot) for robot in range(len(recorded))])
        fits = [fitted for _, fitted in results if fitted]
        errors: defaultdict[str, list[float]] = defaultdict(list)
        for robot, (measurements, _) in enumerate(results):
            for measurement in measurements:
                truth = self._true_size(robot, measurement.cause.kind, measurement.healthy)
                if truth is not None:
                    errors[measurement.name].append(measurement.size - truth)
        null_model = of_sampled_robots(parameters, fits) if len(fits) > 1 else healthy
        scatter = dict(null_model.scatter)
        for name, samples in errors.items():
            if len(samples) > 1:
                scatter[name] = Scatter(
                    centre=np.mean(samples), std=np.std(samples, ddof=1), parts=len(samples)
                )
        return replace(null_model, scatter=scatter)

    def _fit(self, robot: int, trajectory: Trajectory, healthy: NullModel) -> SampledFit:
        parameters = self.parameters
        truth = self.truth[robot]
        equations = Equations(parameters, trajectory)
        # Starting at the truth would be quicker, but would hide a part of the error that is being measured.
        fitted = fit_equations(equations, healthy.prior())
        unrandomised = np.where(parameters.is_randomised, parameters.nominal, truth)
        return SampledFit(
            information=fitted.linear.information(),
            residual=fitted.misfit.by_joint(),
            nominal_residual=Misfit.at(unrandomised, equations).by_joint(),
            truth=truth,
            seconds=trajectory.seconds,
        )

    def _true_size(self, robot: int, kind: str, healthy: tuple[float, float]) -> float | None:
        """Return what a measurement should give. Delay and packet loss need no model, so they get None."""
        if kind == "sensor_noise":
            return float(self.plant.parameters[kind][robot]) / nominal_noise(self.plant.scene.robot)
        return None if kind in ("delay", "packet_loss") else healthy[1]


def replayed_null_model(
    parameters: ParameterSet, episodes: Sequence[RecordedEpisode], progress: Progress
) -> NullModel:
    """Return the null model for recordings with no policy: the sampled robots replay their commands."""
    model = parameters.model
    cuts = (
        cut_windows(
            episodes, model.scene.robot, PIECE * share, round(SECONDS), longest_delay=longest_delay(model)
        )
        for share in LENGTH_FALLBACKS
    )
    windows = next(filter(None, cuts), None)
    if windows is None or not can_be_fitted(model):
        return healthy_ranges(parameters)
    progress(STAGE, None, "")
    robots = SampledRobots(parameters, len(windows))
    repeated = windows.select(np.arange(len(windows)).repeat(ERROR_ROBOTS).tolist())
    delays = np.array([robots.delay(index) for index in range(ERROR_ROBOTS)] * len(windows))
    truth = replay(robots.plant, windows, delays)
    readings = _as_read(robots.plant, truth, windows.tick_count)
    recorded = [
        list(_as_episodes(episodes[0], repeated, readings, delays, index)) for index in range(ERROR_ROBOTS)
    ]
    return robots.measure(recorded, progress)


def _as_read(plant: Plant, truth: dict[str, Values], ticks: int) -> dict[str, Values]:
    """Pass true values through the plant's imperfect sensors, tick by tick."""
    rows = []
    for tick in range(ticks + 1):
        true_row = {name: torch.tensor(values[:, tick]).float() for name, values in truth.items()}
        rows.append(plant.measure(true_row))
    return {name: torch.stack([row[name] for row in rows], dim=1).numpy() for name in truth}


def _as_episodes(
    like: RecordedEpisode, windows: Windows, readings: dict[str, Values], delays: Values, robot: int
) -> Iterator[RecordedEpisode]:
    """Yield one robot's replay of each window as an episode, unless it blew up."""
    for row in range(robot, len(windows), ERROR_ROBOTS):
        if all(np.isfinite(values[row]).all() for values in readings.values()):
            timed = np.isfinite(windows.delay[row])
            yield replace(
                like,
                sensors={name: values[row] for name, values in readings.items()},
                device_time=windows.time[row, windows.lead :].astype(np.float64),
                delay=np.full(windows.tick_count + 1, delays[row] if timed else np.nan),
                command=windows.command[row, windows.lead :].astype(np.float32),
                torque=None,
            )
