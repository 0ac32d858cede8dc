"""Reversed and swapped joints. Each tracks its own targets perfectly, so only the body's dynamics tell."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import combinations

import numpy as np

from deploy.recording import AnyReadings, RecordedEpisode
from firmware_bridge.spec import RobotSpec
from hil.data.windows import cut
from hil.diagnosis.cause import Cause
from hil.faults.catalogue import Fault
from hil.faults.wiring import channel_maps
from hil.fitting.fit import Fit, cost
from hil.fitting.replay import Replay
from hil.stats import Values
from sim_train.scene import Scene

_MOST_MISTAKES = 2
_EPISODES, _TICKS, _SECONDS = 5, 500, 0.08
_SCREENED, _FINALISTS, _WINDOWS = 16, 3, 80
_FEWEST_WINDOWS = 3
_SURE = 4.0  # standard errors
_GROSS = 0.4  # rad or m from the start pose: more than any placing explains
_PAST_RANGE = 0.1  # rad or m


def check_wiring(
    scene: Scene, episodes: Sequence[RecordedEpisode]
) -> tuple[list[Cause], list[RecordedEpisode]]:
    """Also gives the episodes as a soundly wired robot would have read them."""
    causes: list[Cause] = []
    episodes = list(episodes)
    while len(causes) < _MOST_MISTAKES:
        some = _opening(episodes)
        mended = {fault: _undo(fault, some, scene.robot) for fault in _mistakes(scene.robot)}
        moved = len(cut(some, scene.robot, _SECONDS, _FEWEST_WINDOWS) or ()) == _FEWEST_WINDOWS
        found = _by_replay(scene, some, mended) if moved else _by_start_pose(some, mended)
        if not found:
            break
        fault, evidence = found
        causes.append(Cause(fault.kind, joint=fault.joint, other=fault.other, evidence=evidence))
        episodes = _undo(fault, episodes, scene.robot)
    return causes, episodes


def swaps_gains(cause: Cause, robot: RobotSpec) -> bool:
    """Whether two motors ran on each other's gains, which no change to the readings undoes."""
    motors = [
        robot.actuators[name] for name in (cause.joint, cause.other) if name and name in robot.actuators
    ]
    return len({(each.mode, each.kp, each.kd) for each in motors}) > 1


def _opening(episodes: Sequence[RecordedEpisode]) -> list[RecordedEpisode]:
    """Every mistake is tried on a copy, so a long recording is cut down first."""
    return [
        replace(
            each,
            sensors={name: rows[: _TICKS + 1] for name, rows in each.sensors.items()},
            command=each.command[:_TICKS],
        )
        for each in episodes[:_EPISODES]
    ]


def _mistakes(robot: RobotSpec) -> list[Fault]:
    signs = [Fault("joint_sign", joint=name) for name in robot.joints]
    return signs + [Fault("joint_swap", joint=a, other=b) for a, b in combinations(robot.joints, 2)]


def rewired(readings: AnyReadings, robot: RobotSpec, faults: Sequence[Fault]) -> AnyReadings:
    """With the joints' readings as they would be without these mistakes, undone in this order."""
    sensors = dict(readings.sensors)
    for fault in faults:
        encoders, _ = channel_maps(robot, [fault])
        sensors |= {name: sensors[name] @ encoders.T for name in ("joint_pos", "joint_vel")}
    return replace(readings, sensors=sensors)


def _undo(fault: Fault, episodes: Sequence[RecordedEpisode], robot: RobotSpec) -> list[RecordedEpisode]:
    encoders, motors = channel_maps(robot, [fault])
    return [
        replace(
            rewired(each, robot, [fault]),
            command=each.command @ motors.T,
            measured_start=dict(
                zip(robot.joints, (encoders @ list(each.measured_start.values())).tolist(), strict=True)
            ),
        )
        for each in episodes
    ]


def _away(episodes: Sequence[RecordedEpisode]) -> Values:
    """(episodes, joints): how far from its start each was read. A turn counts, since it shows a sign."""
    return np.abs(
        [
            [at - each.script.start.get(name, at) for name, at in each.measured_start.items()]
            for each in episodes
        ]
    )


def _misplacement(episodes: Sequence[RecordedEpisode]) -> float:
    """Only of the joints that something other than their encoders put at the start."""
    placed = [[name in each.placed_within for name in each.measured_start] for each in episodes]
    return float((_away(episodes) * placed).mean(0).sum())


def _by_start_pose(
    episodes: Sequence[RecordedEpisode], mended: dict[Fault, list[RecordedEpisode]]
) -> tuple[Fault, str] | None:
    """For a robot that read so wrongly that the firmware stopped it before there was anything to replay."""
    fault = min(mended, key=lambda each: _away(mended[each]).sum())
    before, after = (_away(each).mean(0) for each in (episodes, mended[fault]))
    if (before > _GROSS).sum() <= (after > _GROSS).sum():
        return None
    changed = before != after
    return (
        fault,
        f"It read {before[changed].max():.2f} from its start, or {after[changed].max():.2f} if undone.",
    )


def _by_replay(
    scene: Scene, episodes: Sequence[RecordedEpisode], mended: dict[Fault, list[RecordedEpisode]]
) -> tuple[Fault, str] | None:
    def costs(some: Sequence[RecordedEpisode], most: int) -> Values:
        windows = cut(some, scene.robot, _SECONDS, most)
        assert windows
        fit = Fit(Replay(scene, windows))
        if most > _SCREENED:
            fit.settle(fit.replay.states.unmeasured, 1)
        return cost(fit.misses) / fit.misses[0].size

    as_read, furthest = costs(episodes, _SCREENED), _misplacement(episodes) + _GROSS
    screened = {
        fault: costs(some, _SCREENED).mean()
        for fault, some in mended.items()
        if _in_range(some, scene.robot) and _misplacement(some) < furthest
    }
    finalists = [
        each
        for each in sorted(screened, key=screened.__getitem__)[:_FINALISTS]
        if screened[each] < as_read.mean()
    ]
    if not finalists:
        return None
    as_read = costs(episodes, _WINDOWS)
    gains = {fault: as_read - costs(mended[fault], _WINDOWS) for fault in finalists}
    gains = {
        fault: each
        for fault, each in gains.items()
        if each.mean() > _SURE * each.std(ddof=1) / len(each) ** 0.5
    }
    if not gains:
        return None
    # A robot and its mirror image move alike, so the start pose breaks a tie.
    best = max(each.mean() for each in gains.values())
    fault = min(
        (each for each in gains if gains[each].mean() > 0.95 * best),
        key=lambda each: _away(mended[each]).sum(),
    )
    return (
        fault,
        f"With this undone, {(gains[fault] > 0).sum()} of {len(as_read)} short replays fit better.",
    )


def _in_range(episodes: Sequence[RecordedEpisode], robot: RobotSpec) -> bool:
    """Whether the joints could have started so. Later, a miswired motor may well drive one past its range."""
    usual = np.median([list(each.measured_start.values()) for each in episodes], axis=0)
    low, high = np.array([joint.fault_range or (-np.inf, np.inf) for joint in robot.joints.values()]).T
    return bool(((low - _PAST_RANGE <= usual) & (usual <= high + _PAST_RANGE)).all())
