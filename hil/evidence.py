"""Choosing what of some recordings can be judged, and saying what was left out."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from deploy.bundle import Bundle
from deploy.contract import ScriptedEpisode
from deploy.recording import RecordedEpisode, Recording, read_recording
from deploy.robot import Realness
from firmware_bridge.errors import InputError
from firmware_bridge.spec import RobotSpec

MAX_EPISODE_SECONDS = 120.0  # judged of each episode: its baseline has to be simulated on every robot
_ON_SCRIPT = 0.02  # rad or m, beyond the encoder's own errors


@dataclass
class Evidence:
    episodes: list[RecordedEpisode] = field(default_factory=list)
    scripts: list[ScriptedEpisode] = field(
        default_factory=list
    )  # what the simulated robots must run to match
    whole: list[bool] = field(default_factory=list)  # it ran to its end, so its success means something
    realness: list[Realness] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    rig_fault: str | None = None

    @property
    def explore(self) -> bool:
        return self.episodes[0].explore

    @property
    def lengths(self) -> list[int]:
        return [
            min(len(each.command), script.steps)
            for each, script in zip(self.episodes, self.scripts, strict=True)
        ]


def gather(bundle: Bundle, paths: Sequence[Path]) -> Evidence:
    evidence, robot = Evidence(), bundle.contract.robot
    longest = round(MAX_EPISODE_SECONDS * robot.rate)
    seen: set[bytes] = set()
    for path in paths:
        recording = read_recording(path)
        _check_origin(recording, bundle, path)
        evidence.rig_fault = evidence.rig_fault or recording.rig_fault
        if recording.realness not in evidence.realness:
            evidence.realness.append(recording.realness)
        if not recording.complete and not recording.rig_fault:
            evidence.notes.append(f"{path.name} stops early, and is judged on what it holds.")
        for number, episode in enumerate(recording.episodes, start=1):
            ran, ended = len(episode.command), episode.end in ("timeout", "terminated", "limit")
            fingerprint = hashlib.sha256(
                episode.sensors["joint_pos"].tobytes() + episode.device_time.tobytes()
            ).digest()
            if fingerprint in seen:
                evidence.notes.append(f"Episode {number} of {path.name} repeats another, and is left out.")
                continue
            seen.add(fingerprint)
            if not ran:
                evidence.notes.append(f"Episode {number} of {path.name} has no step, and is left out.")
                continue
            if ran > longest:
                evidence.notes.append(
                    f"Episode {number} of {path.name} is judged on its first {MAX_EPISODE_SECONDS:g} s."
                )
            steps = min(episode.script.steps if ended else ran, longest)
            evidence.episodes.append(episode)
            evidence.scripts.append(
                episode.script.model_copy(update={"steps": steps, "start": _start(episode, robot)})
            )
            evidence.whole.append(ended and ran <= longest)
    if len({episode.explore for episode in evidence.episodes}) > 1:
        raise InputError(
            "Some of these recordings were made with --explore and some without. Compare each kind apart."
        )
    if left_out := bundle.monitor.left_out:
        evidence.notes.append(
            f"The robot cannot measure these, so both sides leave them out: {', '.join(left_out)}."
        )
    return evidence


def _check_origin(recording: Recording, bundle: Bundle, path: Path) -> None:
    ours, theirs = bundle.contract.robot, recording.robot
    if theirs.name != ours.name:
        raise InputError(
            f"{path} is a recording of {theirs.name!r}, and the bundle is for {ours.name!r}. "
            "Give its own bundle."
        )
    if recording.bundle_digest != bundle.digest:
        raise InputError(
            f"{path} was recorded with the policy {recording.bundle_digest[:12]}, and {bundle.source} holds "
            f"{bundle.digest[:12]}. Give the bundle that made it, or record again."
        )


def _start(episode: RecordedEpisode, robot: RobotSpec) -> dict[str, float]:
    """A robot that was reset by hand seldom starts where the script says."""
    offset = max(map(abs, robot.uncertainty.encoder_offset))
    scripted, measured = episode.script.start, episode.measured_start
    for name, joint in robot.joints.items():
        if abs(measured[name] - scripted[name]) > _ON_SCRIPT + offset + joint.resolution + 5 * joint.noise:
            return measured
    return scripted
