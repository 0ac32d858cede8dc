"""The gate's own error: the bias and scatter of its estimates on healthy robots.

It is measured once for each bundle, on sampled robots that its policy drives.
"""

import json
import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from torch import Tensor

from deploy.bundle.bundle_file import POPULATION, Bundle
from deploy.bundle.contract import ScriptedEpisode
from deploy.recording.reader import RecordedEpisode
from firmware_bridge.robot.spec import RobotSpec, Scatter
from firmware_bridge.state import Floats
from hil.diagnosis.sampled_robots import ERROR_ROBOTS, SECONDS, SampledRobots
from hil.stats import spread_by_side
from hil.sysid.core.parameters import ParameterSet
from hil.sysid.model_error import NullModel, uniform_covariance
from hil.verdict.cache import Cached
from hil.verdict.episode_measures import statistics_of
from sim_train.agent.simulated_policy import SimulatedPolicy
from sim_train.evaluation.episode_stats import episode_stats, watching
from sim_train.evaluation.population import Population
from sim_train.evaluation.trace import Trace, run_episodes
from sim_train.progress import Progress, begin_stage
from sim_train.sim.env import Env
from sim_train.sim.signals import Signals
from sim_train.sim.starts import ScriptedStarts
from sim_train.world.model import Model
from sim_train.world.randomization import QUANTITIES

_REVISION = 15  # of what is cached: raise it with any change to the fit or to this measurement
_VECTORS = ("centre", "half_width", "smallest", "bias", "residual_allowed")


@dataclass(frozen=True)
class OwnError:
    """How far unmodelled effects move the diagnosis and the episodes' statistics."""

    null_model: NullModel  # for the diagnosis
    # For every statistic, and not only the losses: how far it moves down and up, after `Statistic.scaled`.
    losses: dict[str, list[float]]


def own_error(
    bundle: Bundle,
    simulated_policy: SimulatedPolicy,
    parameters: ParameterSet,
    timed: bool,
    progress: Progress,
) -> OwnError:
    """Measure it on the script's first episodes, unless the bundle or the cache has it.

    `timed` is whether a firmware times the delay. If not, the delay is fitted.
    """
    return _unpack(_cached(bundle, simulated_policy, parameters, timed, progress).arrays(progress))


def with_own_error(bundle: Bundle, progress: Progress) -> Bundle:
    """Return a copy of the bundle that stores its `OwnError` for the usual kind of recording.

    That is one in which the firmware timed the delay, and the motors had the bundle's own gains.
    """
    simulated_policy = SimulatedPolicy.of_bundle(bundle)
    parameters = rig_parameters(simulated_policy, bundle.contract.robot)
    return _cached(bundle, simulated_policy, parameters, True, progress).kept(progress)


def rig_parameters(simulated_policy: SimulatedPolicy, robot: RobotSpec) -> ParameterSet:
    """Return the parameters of the policy's robot on a rig, with the gains that `robot` has."""
    scene = simulated_policy.scene.for_rig().model_copy(update={"robot": robot, "probes": {}})
    return ParameterSet(Model(scene))


def _cached(
    bundle: Bundle,
    simulated_policy: SimulatedPolicy,
    parameters: ParameterSet,
    timed: bool,
    progress: Progress,
) -> Cached:
    def simulate() -> dict[str, Floats]:
        return _pack(_measure(bundle, simulated_policy, parameters, timed, progress))

    inputs = timed, parameters.model.scene.robot, QUANTITIES, ERROR_ROBOTS, SECONDS, _REVISION
    return Cached(bundle, "sampled robots", inputs, simulate)


def _measure(
    bundle: Bundle,
    simulated_policy: SimulatedPolicy,
    parameters: ParameterSet,
    timed: bool,
    progress: Progress,
) -> OwnError:
    scene = parameters.model.scene
    monitor, monitor_contract = simulated_policy.require_monitor()
    episode_count = math.ceil(SECONDS * scene.robot.rate / bundle.script.episodes[0].steps)
    scripts = bundle.script.episodes[:episode_count]
    robots = SampledRobots(parameters, len(scripts))
    starts = ScriptedStarts(scene, [script for script in scripts for _ in range(ERROR_ROBOTS)])
    watch = watching(monitor)

    def watch_and_record(signals: Signals) -> dict[str, Tensor]:
        return watch(signals) | {name: signals[name] for name in (*scene.robot.sensor_widths, "command")}

    env = Env(robots.plant, None, starts, resample=False)
    advance = begin_stage(progress, f"Running {ERROR_ROBOTS} sampled robots")
    trace = run_episodes(
        env, simulated_policy.policy, simulated_policy.contract, watch_and_record, advance=advance
    )
    recorded = []
    for robot in range(ERROR_ROBOTS):
        delay = robots.delay(robot) if timed else np.nan
        episodes = [
            _episode(trace, index * ERROR_ROBOTS + robot, script, delay, scene.robot)
            for index, script in enumerate(scripts)
        ]
        recorded.append(episodes)
    null_model = robots.measure(recorded, progress)

    population = Population.of_arrays(bundle.arrays(POPULATION))
    measures = episode_stats(
        trace, simulated_policy.contract, monitor_contract, population.span, population.advantage_scale
    )
    losses = {}
    for name, statistic in statistics_of(monitor_contract).items():
        imperfect = measures.values[name].reshape(len(scripts), ERROR_ROBOTS).T
        # The population's first robots are these same ones, without the unmodelled effects.
        perfect = population.values[name][:ERROR_ROBOTS, : len(scripts)]
        moved = statistic.scaled(statistic.pool(imperfect)) - statistic.scaled(statistic.pool(perfect))
        losses[name] = np.nan_to_num(np.hypot(np.median(moved), spread_by_side(moved))).tolist()
    return OwnError(null_model, losses)


def _episode(
    trace: Trace, column: int, script: ScriptedEpisode, delay: float, robot: RobotSpec
) -> RecordedEpisode:
    """Return one column of a trace as a rig would have recorded it."""
    steps = int(trace.length[column])
    command = trace.rows["command"][1 : steps + 1, column].numpy()  # a row holds the command that led to it
    return RecordedEpisode(
        sensors={name: trace.rows[name][: steps + 1, column].numpy() for name in robot.sensor_widths},
        device_time=np.arange(steps + 1, dtype=np.float64) * robot.period,
        delay=np.full(steps + 1, delay),
        script=script,
        measured_start=script.start,
        explore=False,
        end="terminated" if trace.terminated[column] else "timeout",
        goal=np.tile(np.array(script.goal, np.float32), (steps + 1, 1)),
        action=command,
        command=command,
        noise=0 * command,
        log_prob=0 * command[:, 0],
    )


def _pack(error: OwnError) -> dict[str, Floats]:
    """Encode it as JSON, a byte to each float, since the cache holds only arrays of floats."""
    null_model = error.null_model
    values = {name: getattr(null_model, name).tolist() for name in _VECTORS} | {
        "scatter": {name: scatter.model_dump() for name, scatter in null_model.scatter.items()},
        "information_seconds": null_model.information_seconds,
        "losses": error.losses,
    }
    return {"json": np.frombuffer(json.dumps(values).encode(), np.uint8).astype(np.float32)}


def _unpack(arrays: Mapping[str, Floats]) -> OwnError:
    values = json.loads(arrays["json"].astype(np.uint8).tobytes())
    vectors: dict[str, Any] = {name: np.array(values[name]) for name in _VECTORS}
    null_model = NullModel(
        **vectors,
        covariance=uniform_covariance(vectors["half_width"]),
        scatter={name: Scatter(**scatter) for name, scatter in values["scatter"].items()},
        by_segments=False,
        information_seconds=values["information_seconds"],
    )
    return OwnError(null_model, values["losses"])
