"""A whole run: connect, run the episodes, and leave the robot safe and the recording finished."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import asdict
from pathlib import Path

from deploy import topics
from deploy.bundle import Bundle
from deploy.contract import Script, ScriptedEpisode
from deploy.controller import Controller
from deploy.episode import EpisodeRunner, Pilot, Reset
from deploy.interrupts import deferred_interrupts
from deploy.recorder import Recorder
from deploy.robot import Realness, Robot, SerialRobot
from deploy.safety import SafetyLayer
from deploy.start_pose import StartPose
from firmware_bridge.calibration import Calibration
from firmware_bridge.errors import InputError, RigFault
from firmware_bridge.files import refuse_existing
from firmware_bridge.port import DEFAULT_BAUD, Port, WallClock
from firmware_bridge.schema import Schema
from firmware_bridge.spec import RobotSpec
from firmware_bridge.timing import Timing

MAX_EPISODES = 100_000
MAX_DURATION_S = 365 * 24 * 3600


class EpisodeSummary(Schema):
    end: topics.End
    steps: int
    lost_ticks: int
    limit: str  # the firmware's fault, if the end is "limit"


class RunSummary(Schema):
    episodes: tuple[EpisodeSummary, ...]
    ticks: int
    lost_ticks: int
    counters: dict[str, int]
    timing: Timing
    realness: Realness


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
def connect(spec: RobotSpec, port: str, baud: int, calibration: Calibration | None) -> Iterator[SerialRobot]:
    with closing(Port(port, baud)) as opened:
        robot = SerialRobot(opened, spec, WallClock())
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
    notify: Callable[[str], None],
) -> RunSummary:
    """Drive the robot on a serial port. Ctrl-C and SIGTERM stop it safely, then raise KeyboardInterrupt."""
    spec = bundle.contract.robot
    planned = plan_episodes(bundle.script, spec.rate, episodes, duration)
    if record is not None:
        refuse_existing(record, overwrite)
    controller = Controller(bundle, engine, explore, seed)
    with connect(spec, port, baud, calibration) as robot:
        reset = StartPose(spec, bundle.script.start_ranges, robot.simulated, notify)
        return run_episodes(bundle.digest, robot, controller, planned, reset, record, overwrite, notify)


def run_episodes(
    digest: str,
    robot: Robot,
    controller: Pilot,
    planned: Sequence[ScriptedEpisode],
    reset: Reset,
    record: Path | None,
    overwrite: bool,
    notify: Callable[[str], None],
) -> RunSummary:
    realness = robot.realness(controller.engine_description)
    run = topics.Run(robot=robot.spec, bundle_digest=digest, realness=realness, calibration=robot.calibration)
    done: list[EpisodeSummary] = []
    rig_fault = None
    with deferred_interrupts() as check_interrupt:
        recorder = Recorder(record, overwrite, robot, run, notify)
        try:
            safety = SafetyLayer(robot, recorder.event, check_interrupt)
            if latched := robot.read().fault_text:
                recorder.event("cleared", latched)
                notify(f"Clearing a fault left by an earlier run ({latched}).")
            runner = EpisodeRunner(robot, safety, controller, recorder, reset)
            for script in planned:
                result = runner.run(script)
                done.append(EpisodeSummary(**asdict(result)))
                ending = result.limit or result.end
                notify(f"Episode {len(done)} of {len(planned)} ended after {result.steps} steps ({ending}).")
        except RigFault as error:
            rig_fault = str(error)
            raise
        except KeyboardInterrupt:
            recorder.event("interrupted", "stopped by Ctrl-C or SIGTERM")
            raise
        finally:
            recorder.finish(len(done) == len(planned), rig_fault)
            if not robot.simulated and (warning := robot.timing.warning):
                notify(f"{warning} Run `driftgate doctor --port`.")
    return RunSummary(
        episodes=tuple(done),
        ticks=sum(episode.steps for episode in done),
        lost_ticks=sum(episode.lost_ticks for episode in done),
        counters=robot.counters,
        timing=robot.timing,
        realness=realness,
    )
