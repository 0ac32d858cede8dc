"""Recordings taken for their motion alone, whatever controller made them."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from deploy.recording import RecordedEpisode, Recording, read_recording
from deploy.robot import Realness
from firmware_bridge.errors import InputError
from firmware_bridge.spec import RobotSpec
from sim_train.robot_file import Robot, in_the_air
from sim_train.scene import Scene


@dataclass(frozen=True)
class Logged:
    host: RobotSpec  # as the fastest recording has it
    episodes: list[RecordedEpisode]
    counters: Counter[str]
    realness: list[Realness]
    rig_fault: str | None

    @property
    def seconds(self) -> float:
        return sum(len(each.command) for each in self.episodes) * self.host.period

    def scene(self, robot: Robot, fixed_base: bool = False) -> Scene:
        """The robot file's body, at the recordings' rate and with the gains that they sent."""
        spec, host, imported = robot.spec, self.host, any(each.log for each in self.episodes)
        motors = {
            name: each.model_copy(update=host.actuators[name].model_dump(include={"mode", "kp", "kd"}))
            for name, each in spec.actuators.items()
        }
        joints = {
            name: each.model_copy(update=host.joints[name].model_dump(include={"noise", "velocity_noise"}))
            for name, each in spec.joints.items()
        }
        read = [name for name in spec.sensors if all(name in each.sensors for each in self.episodes)]
        changes = {
            "rate": host.rate,
            "watchdog": host.watchdog,
            "actuators": motors,
            "joints": joints if imported else spec.joints,
            "sensors": {name: spec.sensors[name] for name in read},
            "estimators": {},
        }
        if fixed_base:
            changes["uncertainty"] = spec.uncertainty.model_copy(update={"payload": (0.0, 0.0)})
        return Scene(
            robot=spec.model_copy(update=changes), mjcf=in_the_air(robot.mjcf) if fixed_base else robot.mjcf
        )


def read_logged(robot: RobotSpec, paths: Sequence[Path]) -> Logged:
    if not paths:
        raise InputError("Give at least one recording.")
    recordings = [read_recording(path) for path in paths]
    for path, recording in zip(paths, recordings, strict=True):
        check_robot(recording, robot, path)
        if _gains(recording.robot) != _gains(recordings[0].robot):
            raise InputError(f"{path} was recorded with other gains than {paths[0]}. Give each kind apart.")
    return Logged(
        max((each.robot for each in recordings), key=lambda each: each.rate),
        [episode for each in recordings for episode in each.episodes],
        sum((Counter(each.counters) for each in recordings), Counter()),
        list(dict.fromkeys(each.realness for each in recordings)),
        next((each.rig_fault for each in recordings if each.rig_fault), None),
    )


def check_robot(recording: Recording, ours: RobotSpec, path: Path) -> None:
    theirs = recording.robot
    if theirs.name != ours.name:
        raise InputError(
            f"{path} is a recording of {theirs.name!r}, and not of {ours.name!r}. "
            "Give its own bundle or robot."
        )
    for what, recorded, wanted in (
        ("joints", list(theirs.joints), list(ours.joints)),
        ("motors", theirs.actuated, ours.actuated),
    ):
        if recorded != wanted:
            raise InputError(f"{path} has the {what} {recorded}, and {ours.name} has {wanted}. Record again.")
    if recording.shadow:
        raise InputError(f"{path} is a shadow run, whose commands moved nothing. Record without --shadow.")


def _gains(robot: RobotSpec) -> dict[str, tuple[str, float, float]]:
    return {name: (each.mode, each.kp, each.kd) for name, each in robot.actuators.items()}
