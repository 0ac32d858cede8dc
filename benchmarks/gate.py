"""The gate, scored on simulated robots of which it is told nothing: false alarms, and faults named."""

import argparse
import os
from collections.abc import Sequence
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.support.harness import Benchmark
from benchmarks.support.hidden_robots import HiddenRobot, hidden_robots
from deploy.bundle.bundle_file import read_bundle
from deploy.recording.reader import read_recording
from hil.data.windows import cut_windows
from hil.faults.catalogue import KINDS, Fault
from hil.sysid.core.parameters import ParameterSet, longest_delay
from hil.sysid.inverse_dynamics.joint_forces import position_noise
from hil.sysid.inverse_dynamics.trajectory import window_of
from hil.sysid.simulation import replay_positions
from hil.verdict.policy_runs import compare
from sim_train.world.model import Model
from sim_train.world.scene import Scene, scene_of

REPLAYS = 60  # windows, on which a fault must change the motion


def changes_the_motion(scene: Scene, fault: Fault, recording: Path) -> bool:
    """Return whether replays with the fault and without differ by more than an encoder's noise.

    A fault of the link, the sensors or the wiring always counts.
    """
    if not KINDS[fault.kind].effect or fault.kind == "sensor_noise":
        return True
    model = Model(scene.for_rig())
    parameters = ParameterSet(model)
    episodes = read_recording(recording).episodes
    windows = cut_windows(
        episodes, scene.robot, window_of(model), REPLAYS, longest_delay=longest_delay(model)
    )
    if not windows or fault.kind == "delay":
        return True
    by_kind = parameters.by_kind(parameters.nominal)
    columns = fault.parameter_columns(scene.robot)
    values = by_kind[fault.parameter]
    changed = {"added": values + fault.value, "factor": values * fault.value, "set": 0 * values + fault.value}
    values[columns] = changed[KINDS[fault.kind].effect][columns]
    healthy, faulty = replay_positions(
        parameters, np.array([parameters.nominal, parameters.vector(by_kind)]), windows
    )
    return bool((np.sqrt(np.square(faulty - healthy).mean((0, 1))) > position_noise(model)).any())


def judge(robot: HiddenRobot, folder: Path) -> dict[str, Any]:
    """Record this robot, and set the gate's verdict beside the truth."""
    bundle = read_bundle(robot.bundle)
    fault = robot.fault
    recording = robot.record(folder)
    comparison = compare(bundle, [recording])
    scene = scene_of(bundle)
    named = [cause.fault if cause.confirmed is not False else None for cause in comparison.causes]
    first = named[0] if named else None
    first_right = bool(fault and first and (first.kind, first.joint_names) == (fault.kind, fault.joint_names))
    return {
        "kind": robot.kind,
        "fault": str(fault or ""),
        "physics": robot.physics,
        "verdict": comparison.verdict,
        "causes": [str(cause or "unexplained") for cause in named],
        "first_right": first_right,
        "losses_outside": any(finding.outside for finding in comparison.findings.values()),
        "changes_the_motion": bool(fault and changes_the_motion(scene, fault, recording)),
    }


def scores(runs: Sequence[dict[str, Any]]) -> dict[str, Any]:
    """Return each figure as its count of hits, and of runs."""
    healthy = [run for run in runs if not run["kind"]]
    faulty = [run for run in runs if run["kind"]]
    moving = [run for run in faulty if run["changes_the_motion"]]

    def count(some: Sequence[dict[str, Any]], passes: Any) -> list[int]:
        return [sum(map(passes, some)), len(some)]

    return {
        "false_alarms": count(healthy, lambda run: run["verdict"] == "drift"),
        "passed": count(healthy, lambda run: run["verdict"] == "pass"),
        "caught": count(moving, lambda run: run["verdict"] == "drift"),
        "caught_by_losses": count(moving, lambda run: run["losses_outside"]),
        "named": count(moving, lambda run: run["first_right"]),
        "named_of_all": count(faulty, lambda run: run["first_right"]),
    }


def main() -> None:
    """Judge each bundle's hidden robots, and print the scores."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("bundles", type=Path, nargs="+", metavar="BUNDLE")
    parser.add_argument("--healthy", type=int, default=20, help="robots for each bundle")
    parser.add_argument("--trials", type=int, default=3, help="of each kind of fault")
    parser.add_argument("--seconds", type=float, default=30.0, help="of each robot's recording")
    parser.add_argument("--seed", type=int, default=1, help="the same one judges the same recordings again")
    parser.add_argument("--jobs", type=int, default=os.cpu_count(), help="rigs at once")
    benchmark = Benchmark("gate", parser)
    options = benchmark.options
    runs = {}
    for bundle in options.bundles:
        name = bundle.stem
        folder = benchmark.folder / name
        robots = hidden_robots(bundle, options.seconds, options.seed, options.healthy, options.trials)
        steps = {f"{name} {index}": partial(judge, robot, folder) for index, robot in enumerate(robots)}
        benchmark.step(*next(iter(steps.items())))  # alone, since it fills the cache that the rest read
        runs[name] = list(benchmark.steps(steps).values())
    every = list(chain.from_iterable(runs.values()))
    pooled = scores(every)
    kinds = dict.fromkeys(run["kind"] for run in every if run["kind"])
    benchmark.finish(
        {
            **{name: hits / count if count else None for name, (hits, count) in pooled.items()},
            "pooled": pooled,
            "by_robot": {name: scores(own_runs) for name, own_runs in runs.items()},
            "by_kind": {
                kind: scores([run for run in every if run["kind"] == kind])["named"] for kind in kinds
            },
            "runs": runs,
        }
    )


if __name__ == "__main__":
    main()
