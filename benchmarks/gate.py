"""The gate, scored blind on PyBullet rigs: false alarms, faults caught, and causes named."""

import argparse
import os
import random
import secrets
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from statistics import fmean
from tempfile import TemporaryDirectory
from typing import Any

import mujoco
import numpy as np
from harness import Benchmark

from deploy.bundle import Bundle, read_bundle
from firmware_bridge.errors import RigFault, Starved
from hil.diagnosis.cause import UNEXPLAINED, Cause
from hil.faults.catalogue import KINDS, Fault
from hil.rig.record import record_on_rig
from hil.stats import rank
from hil.verdict.policy_runs import compare
from hil.verdict.result import Comparison
from sim_train.physics.model import Model
from sim_train.scene import SCENE, Scene, scene_of

# Where training has no range. A payload is then a third of the body that bears it.
STATED = {"spikes": 0.05, "packet_loss": 0.05, "gyro_scale": 1.3}
PAYLOAD_SHARE = 1 / 3
SIZE_TOLERANCE = 0.25  # of the departure from nominal
STRANGERS = ("slope", "spring", "armature", "damping", "velocity_scale", "encoder_scale")


def kinds_for(scene: Scene) -> list[str]:
    kinds = ["delay", "motor_strength", "motor_lag", "friction", "payload", "encoder_offset", "sensor_noise"]
    kinds += ["spikes", "packet_loss", "joint_sign", "joint_swap"]
    return kinds + ["imu_order", "gyro_scale"] * any(
        each.kind == "gyro" for each in scene.robot.sensors.values()
    )


def nominal_size(scene: Scene, kind: str) -> float:
    if kind == "motor_lag":
        return fmean(scene.robot.uncertainty.motor_lag)
    return float(KINDS[kind].plant == "factor" or kind == "gyro_scale")


def draw_fault(scene: Scene, kind: str, chance: random.Random, times: float) -> Fault:
    """On a random joint, at so many times the distance from nominal to the edge of training's range."""
    robot, model = scene.robot, Model(scene)
    names = robot.actuated if KINDS[kind].joints == "driven joint" else list(robot.joints)
    joint = chance.choice(names) if KINDS[kind].joints else None
    if kind == "joint_swap":
        first, second = sorted(chance.sample(names, 2), key=names.index)
        return Fault(kind, joint=first, other=second)
    if KINDS[kind].form != "number":
        return Fault(kind, joint=joint)
    if kind in STATED:
        return Fault(kind, STATED[kind])
    low, high = getattr(robot.uncertainty, kind)
    departure = times * (high - low) / 2
    if kind == "friction":
        departure *= model.mj.joint(joint).frictionloss.item()
    elif kind == "payload":
        departure = departure or PAYLOAD_SHARE * model.mj.body_mass[model.loaded_body]
    elif KINDS[kind].plant == "factor":
        departure *= (-2 if kind == "motor_strength" else 2) / (low + high)
    return Fault(kind, float(nominal_size(scene, kind) + departure), joint)


def stranger(scene: Scene, kind: str, chance: random.Random) -> tuple[Scene, list[Fault]]:
    """A robot with a fault that the gate has no name for."""
    joint = chance.choice(scene.robot.actuated)
    if kind in KINDS:
        return scene, [Fault(kind, 0.75, joint)]
    spec, built, changes = mujoco.MjSpec.from_string(scene.mjcf), Model(scene).mj.joint(joint), {}
    limit, own = scene.robot.actuators[joint].torque_limit, scene.robot.joints[joint]
    if kind == "slope":
        spec.option.gravity = 9.81 * np.array([np.sin(0.1), 0, -np.cos(0.1)])
    elif kind == "spring":
        spec.joint(joint).stiffness[0], spec.joint(joint).springref = limit / 4, own.home
    elif kind == "armature":
        changes = {"armature": built.armature.item() + built.M0.item()}
    else:
        changes = {"damping": 6 * Model(scene).mj.dof_damping[built.dofadr[0]]}
    joints = scene.robot.joints | {joint: own.model_copy(update=changes)}
    robot = scene.robot.model_copy(update={"joints": joints})
    return scene.model_copy(update={"mjcf": spec.to_xml(), "robot": robot}), []


@dataclass(frozen=True)
class Trial:
    """No kinds is a healthy robot, drawn from the training ranges."""

    bundle: Path
    episodes: int
    seed: int
    kinds: tuple[str, ...] = ()
    times: float = 2.0

    def run(self) -> dict[str, Any]:
        bundle, chance = read_bundle(self.bundle), random.Random(self.seed)
        scene = scene_of(bundle)
        if set(self.kinds) & set(STRANGERS):
            body, faults = stranger(scene, self.kinds[0], chance)
        else:
            body, faults = scene, [draw_fault(scene, kind, chance, self.times) for kind in self.kinds]
        rig = replace(bundle, files={**bundle.files, SCENE: body.model_dump_json().encode()})
        comparison, seconds = self._judge(bundle, rig, faults)
        named, diagnosis = _named(comparison.causes), comparison.diagnosis
        # As on a robot with no jig, where only its motion can show an encoder's offset.
        unplaced = replace(diagnosis, zeros=()).causes() if diagnosis else []
        caught_by = _caught_by(comparison)
        return {
            "faults": list(map(str, faults)),
            "verdict": comparison.verdict,
            "causes": [str(each or UNEXPLAINED) for each in named],
            "found": _found(named, faults),
            "found_unplaced": _found(_named(unplaced), faults),
            "first_right": bool(faults and named and _matches(named[0], faults[0])),
            "size_right": bool(faults and named and _size_matches(scene, named[0], faults[0])),
            "confident": bool(named and named[0]),
            "caught_by": caught_by | {"unplaced": caught_by["losses"] or bool(unplaced)},
            "seconds": seconds,
        }

    def _judge(self, bundle: Bundle, rig: Bundle, faults: Sequence[Fault]) -> tuple[Comparison, float]:
        with TemporaryDirectory() as folder:
            path = Path(folder, "rig.mcap")
            try:
                record_on_rig(
                    rig,
                    "pybullet",
                    path,
                    episodes=self.episodes,
                    seed=self.seed,
                    faults=faults,
                    drawn=not self.kinds,
                )
            except Starved:  # as in `hil run`, the recording decides
                pass
            except RigFault as error:
                return Comparison.of_rig_fault("", str(error)), 0.0
            began = time.monotonic()
            return compare(bundle, [path]), time.monotonic() - began


def _named(causes: Sequence[Cause]) -> list[Fault | None]:
    return [each.fault if each.confirmed is not False else None for each in causes]


def _found(named: Sequence[Fault | None], faults: Sequence[Fault]) -> list[bool]:
    return [any(_matches(each, fault) for each in named[:3]) for fault in faults]


def _matches(named: Fault | None, fault: Fault) -> bool:
    return named is not None and (named.kind, named.where) == (fault.kind, fault.where)


def _size_matches(scene: Scene, named: Fault | None, fault: Fault) -> bool:
    departure = abs(fault.value - nominal_size(scene, fault.kind))
    return bool(
        named and _matches(named, fault) and abs(named.value - fault.value) <= SIZE_TOLERANCE * departure
    )


def _caught_by(comparison: Comparison) -> dict[str, bool]:
    """A robot that never started has no return, which any of them would notice."""
    findings, stopped = comparison.findings, comparison.verdict == "drift" and not comparison.findings
    by_return = stopped
    if own := findings.get("return"):
        floor = own.statistic.floor(own.band[1])
        by_return = bool(rank(np.array([own.rig]), own.simulated[:, None], np.array([floor])).outside[0])
    return {
        "return": by_return,
        "losses": stopped or any(each.outside for each in findings.values()),
        "replay": bool(comparison.diagnosis and comparison.diagnosis.causes()),
        "gate": comparison.verdict == "drift",
    }


def row(runs: Sequence[dict[str, Any]], **scores: Callable[[dict[str, Any]], Any]) -> dict[str, Any]:
    def share(values: Iterable[Any]) -> float | None:
        return fmean(map(bool, values)) if runs else None

    caught = {
        name: share(each["caught_by"][name] for each in runs)
        for name in ("return", "losses", "replay", "gate", "unplaced")
    }
    return {"trials": len(runs), "caught_by": caught} | {
        name: share(map(score, runs)) for name, score in scores.items()
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("bundle", type=Path, help="from driftgate demo --task TASK")
    parser.add_argument("--healthy", type=int, default=200, help="robots")
    parser.add_argument("--trials", type=int, default=20, help="of each fault")
    parser.add_argument("--pairs", type=int, help="robots with two faults")
    parser.add_argument("--strangers", type=int, help="robots with a fault outside the catalogue")
    parser.add_argument("--episodes", type=int, default=2, help="of each robot")
    parser.add_argument("--times", type=float, default=2.0, help="the distance to a range's edge")
    parser.add_argument("--kinds", nargs="+", choices=KINDS, help="only these faults, and no other row")
    parser.add_argument("--jobs", type=int, default=os.cpu_count(), help="rigs at once")
    benchmark = Benchmark("gate", parser)
    options, scene = benchmark.options, scene_of(read_bundle(benchmark.options.bundle))
    seed, kinds = benchmark.step("seed", partial(secrets.randbits, 31)), kinds_for(scene)

    def trial(group: str, index: int) -> Trial:
        chance = random.Random(f"{seed} {group} {index}")
        chosen = {
            "healthy": (),
            "pairs": chance.sample(kinds, 2),
            "strangers": [STRANGERS[index % len(STRANGERS)]],
        }
        faults = tuple(chosen.get(group, [group]))
        return Trial(options.bundle, options.episodes, chance.getrandbits(31), faults, options.times)

    counts = {"healthy": options.healthy} | dict.fromkeys(kinds, options.trials)
    for group, count in (("pairs", options.pairs), ("strangers", options.strangers)):
        counts[group] = max(options.trials, len(STRANGERS)) if count is None else count
    if options.kinds:
        counts = dict.fromkeys(counts, 0) | dict.fromkeys(options.kinds, options.trials)
    order = sorted(
        ((group, k) for group in counts for k in range(counts[group])), key=lambda at: at[1] / counts[at[0]]
    )
    done = benchmark.steps({f"{group} {k}": trial(group, k).run for group, k in order})
    runs = {group: [done[f"{group} {k}"] for k in range(count)] for group, count in counts.items()}
    timed = benchmark.step("ten episodes", replace(trial("healthy", -1), episodes=10).run)

    named = partial(row, first_cause=lambda run: run["first_right"], with_size=lambda run: run["size_right"])
    table = {kind: named(runs[kind]) for kind in kinds}
    table["every fault"] = named([run for kind in kinds for run in runs[kind]])
    table["healthy"] = row(runs["healthy"], not_passed=lambda run: run["verdict"] != "pass")
    table["pairs"] = row(
        runs["pairs"],
        both_named=lambda run: all(run["found"]),
        unplaced=lambda run: all(run["found_unplaced"]),
    )
    table["strangers"] = row(runs["strangers"], no_wrong_name=lambda run: not run["confident"])
    benchmark.finish(
        {
            "false_alarms": table["healthy"]["not_passed"],
            "caught": table["every fault"]["caught_by"]["gate"],
            "first_cause": table["every fault"]["with_size"],
            "verdict_over_recording": timed["seconds"] / (10 * scene.episode),
            "seed": seed,
            "table": table,
            "runs": runs,
        }
    )


if __name__ == "__main__":
    main()
