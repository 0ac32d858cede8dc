"""A whole run: connect, run the episodes, and leave the robot safe and the recording finished."""

import signal
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import asdict, replace
from pathlib import Path

from deploy import topics
from deploy.bundle import Bundle
from deploy.contract import GuardRule, Script, ScriptedEpisode
from deploy.controller import Controller
from deploy.episode import EpisodeRunner, Operation, Pilot, Reset
from deploy.interrupts import deferred_interrupts, handling
from deploy.moves import can_move
from deploy.parity import Check, holds, require, skipped
from deploy.placing import Placing, placed_joints
from deploy.preflight import preflight
from deploy.realtime import real_time
from deploy.recorder import Recorder
from deploy.robot import Realness, Robot, SerialRobot
from deploy.safety import SafetyLayer, ShadowLayer
from deploy.stages import Tail
from deploy.start_pose import StartPose
from deploy.status import showing_status
from deploy.steering import Steering
from firmware_bridge.calibration import Calibration
from firmware_bridge.errors import InputError, RigFault, Unattended
from firmware_bridge.files import refuse_existing
from firmware_bridge.port import DEFAULT_BAUD, Port, WallClock
from firmware_bridge.schema import Schema, parse
from firmware_bridge.spec import RobotSpec
from firmware_bridge.timing import Timing

MAX_EPISODES = 100_000
MAX_DURATION_S = 365 * 24 * 3600


class EpisodeSummary(Schema):
    end: topics.End
    steps: int
    lost_ticks: int
    late_ticks: int
    limit: str  # the firmware's fault, if the end is "limit"
    failure: str


class RunSummary(Schema):
    episodes: tuple[EpisodeSummary, ...]
    ticks: int
    lost_ticks: int
    missed_deadlines: int  # the ticks that were lost or late
    latency: dict[str, Tail]
    counters: dict[str, int]
    timing: Timing
    realness: Realness
    checks: tuple[Check, ...]
    recording_error: str | None


def plan_episodes(
    script: Script, rate: float, episodes: int | None, duration: float | None = None
) -> list[ScriptedEpisode]:
    """The script's first episodes (one by default), each lasting `duration` seconds if that is given."""
    if episodes is not None and not 1 <= episodes <= MAX_EPISODES:
        raise InputError(f"The number of episodes must be from 1 to {MAX_EPISODES}, not {episodes}.")
    if duration is not None and not 0 < duration <= MAX_DURATION_S:
        raise InputError(f"The duration is in seconds, above 0 and at most a year, not {duration}.")
    planned = script.take(episodes or 1)
    if duration is None:
        return planned
    steps = max(1, round(duration * rate))
    return [episode.model_copy(update={"steps": steps}) for episode in planned]


@contextmanager
def connect(
    spec: RobotSpec, port: str, baud: int, calibration: Calibration | None, *, will_arm: bool = True
) -> Iterator[SerialRobot]:
    """A device forgets its calibration when it restarts, so it cannot tell us that it needs one."""
    with closing(Port(port, baud)) as opened:
        robot = SerialRobot(opened, spec, WallClock())
        if will_arm and calibration is None and not robot.simulated:
            raise InputError(
                "A real robot is not armed without --calibration. Make its file with `driftgate calibrate`. "
                f'If it needs no correction, give a file with the one line: robot = "{spec.name}"'
            )
        robot.calibrate(calibration)
        yield robot


def run_on_port(
    bundle: Bundle,
    port: str,
    *,
    baud: int = DEFAULT_BAUD,
    calibration: Calibration | None = None,
    record: Path | None = None,
    overwrite: bool = False,
    episodes: int | None = None,
    duration: float | None = None,
    explore: bool = False,
    seed: int = 0,
    engine: str = "auto",
    steer: Callable[[Steering], object] | None = None,
    guard: bool = True,
    guard_floor: float | None = None,
    shadow: bool = False,
    move: bool = True,
    placed_within: Placing | None = None,
    any_delay: bool = False,
    cpu: int | None = None,
    notify: Callable[[str], None] = print,
    status: Callable[[str], None] | None = None,
) -> RunSummary:
    """Drive the robot on a serial port. Ctrl-C and SIGTERM stop it safely, then raise KeyboardInterrupt."""
    spec, steering = bundle.contract.robot, Steering(bundle) if steer else None
    if steering and episodes is not None:
        raise InputError("A steered run is one episode, with no script. Leave out --episodes.")
    open_ended = duration is None and episodes is None and (steering or shadow)
    planned = plan_episodes(bundle.script, spec.rate, episodes, MAX_DURATION_S if open_ended else duration)
    if steering:
        planned = [planned[0].model_copy(update={"goal": tuple(steering.goal.values())})]
    if (placed := placed_joints(spec, placed_within)) and shadow:
        raise InputError("A shadow run has no start pose. Leave out --placed-within.")
    if record is not None:
        refuse_existing(record, overwrite)
    rule, guarded = choose_guard(bundle.monitor.guard, guard, guard_floor, explore)
    # The script's episodes must end as the baseline's do, and that takes the monitor.
    monitored = guard or episodes is not None
    controller = Controller(bundle, engine, explore, seed, guard=rule, monitored=monitored, notify=notify)
    move = move and can_move(spec) and not shadow
    operation = Operation(
        (), shadow, move, bundle.script.stops_at_zero, steering, status, placed_within=placed
    )
    with ExitStack() as stack:
        stack.enter_context(handling(lambda *_: operation.finish.set(), signal.SIGUSR1))
        if steering and steer:  # first, or its thread would inherit the priority
            stack.enter_context(steering.driven_by(steer))
        robot = stack.enter_context(connect(spec, port, baud, calibration, will_arm=not shadow))
        granted = stack.enter_context(real_time(cpu))
        failing_delay = bundle.description.failing_delay
        checks = (*preflight(robot, controller, any_delay or shadow, failing_delay), guarded)
        require(checks, "Refusing to arm.")
        for check in (*checks, *granted):
            notify(f"{check.status:8}{check.name}: {check.detail}")
        start = StartPose(spec, bundle.script.start_ranges, robot.simulated, notify, move and not placed)
        reset: Reset = (lambda *_: None) if shadow else start
        checked = replace(operation, checks=(*checks, *granted))
        return run_episodes(
            bundle.digest, robot, controller, planned, reset, record, overwrite, notify, checked
        )


def choose_guard(
    rule: GuardRule | None, wanted: bool, floor: float | None, explore: bool
) -> tuple[GuardRule | None, Check]:
    name = "the guard is on"
    if floor is not None:
        if not wanted:
            raise InputError("--guard-floor does nothing with --no-guard. Leave out one of them.")
        rule = parse(GuardRule, {"floor": floor, "ticks": rule.ticks if rule else 1}, "--guard-floor")
    elif not wanted:
        return None, skipped(name, "switched off")
    elif explore:
        return None, skipped(name, "its floor does not hold under exploration. --guard-floor sets one")
    elif rule is None:
        return None, skipped(name, "this bundle's monitor has no floor")
    record = "" if rule.warned is None else f"; it warned of {rule.warned:.0%} of simulated crashes"
    return rule, holds(name, True, f"floor {rule.floor:.3g}, on {rule.ticks} readings in a row{record}")


def run_episodes(
    digest: str,
    robot: Robot,
    controller: Pilot,
    planned: Sequence[ScriptedEpisode],
    reset: Reset,
    record: Path | None,
    overwrite: bool,
    notify: Callable[[str], None],
    operation: Operation | None = None,
) -> RunSummary:
    operation = operation or Operation()
    run = topics.Run(
        robot=robot.spec,
        bundle_digest=digest,
        realness=robot.realness(controller.engine_description),
        calibration=robot.calibration,
        guard=controller.guard.rule if controller.guard else None,
        shadow=operation.shadow,
        checks=operation.checks,
    )
    done: list[EpisodeSummary] = []
    rig_fault = None
    with deferred_interrupts() as check_signals:

        def check_interrupt() -> None:
            check_signals()
            if operation.steering and operation.steering.halted:
                raise KeyboardInterrupt

        recorder = Recorder(record, overwrite, robot, run, notify)
        safety = (ShadowLayer if operation.shadow else SafetyLayer)(robot, recorder.event, check_interrupt)
        runner = EpisodeRunner(robot, safety, controller, recorder, reset, operation)
        try:
            if latched := robot.read().fault_text:
                recorder.event("cleared", latched)
                notify(f"Clearing a fault left by an earlier run ({latched}).")
            with showing_status(operation.status, runner, controller, robot.spec.period):
                for script in planned:
                    if operation.finishing or not (result := runner.run(script)):
                        break
                    done.append(EpisodeSummary(**asdict(result)))
                    ending = f"after {result.steps} steps ({result.failure or result.end})"
                    notify(f"Episode {len(done)} of {len(planned)} ended {ending}.")
        except RigFault as error:
            rig_fault = None if isinstance(error, Unattended) else str(error)
            raise
        except KeyboardInterrupt:
            recorder.event("interrupted", "stopped by Ctrl-C, a signal or the steering")
            raise
        finally:
            latency = runner.times.summary()
            recording_error = recorder.finish(len(done) == len(planned), rig_fault, latency)
            if not robot.simulated and (warning := robot.timing.warning):
                notify(f"{warning} Run `driftgate doctor --port`.")
    return RunSummary(
        episodes=tuple(done),
        ticks=sum(episode.steps for episode in done),
        lost_ticks=sum(episode.lost_ticks for episode in done),
        missed_deadlines=sum(episode.lost_ticks + episode.late_ticks for episode in done),
        latency=latency,
        counters=robot.counters,
        timing=robot.timing,
        realness=run.realness,
        checks=operation.checks,
        recording_error=recording_error,
    )
