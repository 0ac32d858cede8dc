"""Faults of the body and its motors, fitted together on short windows of a recording."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import islice

import numpy as np

from deploy.recording import RecordedEpisode
from hil.data.windows import cut
from hil.diagnosis.cause import CONFIDENCE, UNEXPLAINED, Cause
from hil.diagnosis.stillness import hidden_by_stillness, mostly_moving
from hil.diagnosis.suspects import MOST_FAULTS, Belief, Finding, Inquest
from hil.faults.catalogue import KINDS
from hil.fitting.fit import Fit, Information, miss_scale
from hil.fitting.replay import Replay
from hil.fitting.unknowns import ARMATURE, SLOPE, SPRING, STRETCH, TILT, Unknowns, sliding_joints
from hil.smoothing.smoother import smooth
from hil.stats import Values
from sim_train.physics.model import Model, floor_pairs
from sim_train.scene import Scene

_FEWEST_WINDOWS = 4
_SURVEYED = 10  # windows, for each one that is replayed
_POOR_FIT, _LEFT_OVER = 2.0, 0.15  # times the noise, and of the excess that the nominal robot had
_UNKNOWN = 10.0  # in `Unknowns.scale`: with a wider spread, the motion says nothing of a quantity
_SUSPECT = 1.8  # standard deviations
_PLOTTED = 2.0  # s
_HINTS = {
    "mass": "the mass of {part}",
    "damping": "the damping of {part}",
    "contact_friction": "the floor's friction",
    SLOPE: "the slope of the ground along {part}",
    SPRING: "the stiffness of a spring on {part}",
    ARMATURE: "the armature of {part}",
    STRETCH: "the scale of the encoder of {part}",
    TILT: "the IMU's mounting about {part}",
}


@dataclass(frozen=True)
class Effort:
    seconds: float  # of a window
    windows: int
    passes: int
    near: float  # in `Unknowns.scale`: after a shorter step than this, the slopes still hold


# Contacts soon make two engines part, and their replays cost far more.
_IN_THE_AIR, _ON_A_FLOOR = Effort(0.4, 100, 6, 0.3), Effort(0.08, 200, 4, 1.3)


@dataclass(frozen=True)
class Motion:
    """The joints' velocities at the start of one episode, (windows, ticks + 1, joints)."""

    time: Values  # (windows, ticks + 1)
    measured: Values
    nominal: Values
    fitted: Values
    joints: dict[str, str]  # and their units


@dataclass(frozen=True)
class Dynamics:
    unknowns: Unknowns
    information: Information
    inquest: Inquest
    sliding: frozenset[str]
    windows: int
    misfit: tuple[float, float] | None  # before and after, in units of noise, of replays that touch nothing
    motion: Motion
    smoothed: bool = False  # or else replayed

    def causes(self, approved: "Dynamics | None" = None) -> list[Cause]:
        """Against the ranges of training, or against the same robot as it was."""
        inquest = (
            Inquest(self.unknowns, self.information, approved.inquest.afterwards(self.unknowns))
            if approved
            else self.inquest
        )
        return [self._cause(each, approved is not None) for each in inquest.faults]

    def doubt(self, rewired: bool = False) -> Cause | None:
        """If the faults that were found, here or in the wiring, leave much of the motion unexplained."""
        stretched = [each for each in self.inquest.faults if each.suspect.kind == STRETCH]
        if stretched:  # which spoils its zero, and every force that is worked out from it
            return self._cause(stretched[0], False)
        if not (self.smoothed or self.misfit) and len(self.inquest.faults) == MOST_FAULTS:
            text = (
                f"The replays call for {MOST_FAULTS} faults or more. One that has no name here is likelier."
            )
            return Cause(UNEXPLAINED, evidence=text)  # on a floor, no misfit would show it
        before, after = self.misfit or (0, 0)
        poor = after > _POOR_FIT and after - 1 > _LEFT_OVER * (before - 1)
        if not (poor and (self.inquest.faults or rewired)):
            return None
        return Cause(
            UNEXPLAINED,
            evidence=f"The best fit still misses by {after:.1f} times the noise, from {before:.1f}.",
        )

    def readings(self) -> list[Cause]:
        """The largest departure of each kind, whether or not it is a fault."""
        places, scale = self.unknowns.places, self.unknowns.scale
        largest = {kind: self.inquest.largest(kind) for kind in places if kind in KINDS}
        return [
            self._cause(each, False)
            for kind, each in largest.items()
            if each.spread < _UNKNOWN * scale[places[kind]].max()
        ]

    def _cause(self, finding: Finding, since_approved: bool) -> Cause:
        kind, part = finding.suspect.kind, finding.suspect.part
        whom = "the approved run" if since_approved else "the robots of training"
        over = f"{self.windows} {'smoothed windows' if self.smoothed else 'short replays'}"
        support = f"{abs(finding.score):.1f} standard deviations from {whom}, over {over}"
        if kind not in KINDS:
            hint = _HINTS[kind].format(part=part or "every part")
            way = "up" if finding.size > 0 else "down"
            return Cause(
                UNEXPLAINED, evidence=f"The motion is best fitted by changing {hint}, {way}: {support}."
            )
        nominal = float(self.unknowns.nominal[self.unknowns.places[kind][0]])
        departure = finding.expected + finding.size + CONFIDENCE * finding.spread * np.array([0, -1, 1])
        sizes = {"factor": 1 + departure / (nominal or 1), "set": (nominal + departure).clip(min=0)}
        size, low, high = sizes.get(str(KINDS[kind].plant), departure).tolist()
        return Cause(kind, size, part, f"The fit lies {support}.", low, high, sliding=part in self.sliding)


def fit_dynamics(
    model: Model,
    episodes: Sequence[RecordedEpisode],
    noise_level: float,
    zeros: Mapping[str, float] | None = None,
) -> Dynamics | None:
    """By the smoother where that explains the motion, or else by replays. None if there is too little."""
    scene = model.scene
    effort = _ON_A_FLOOR if floor_pairs(model.mj) else _IN_THE_AIR
    for seconds in (effort.seconds, _ON_A_FLOOR.seconds):
        windows = cut(episodes, scene.robot, seconds, _SURVEYED * effort.windows)
        if windows and len(windows) >= _FEWEST_WINDOWS:
            break
    else:
        return None
    unknowns, sliding, misfit = Unknowns(Model(scene.for_rig())), sliding_joints(model), None
    unseen = hidden_by_stillness(model, episodes, noise_level)
    if smoothed := None if unseen else smooth(scene, episodes, unknowns, noise_level, zeros):
        unknowns, information = unknowns.with_errors(smoothed.errors), smoothed.information
        inquest, count = Inquest(unknowns, information, Belief.of_training(unknowns)), smoothed.windows
        values = _next_values(unknowns, inquest, touches=False)
    else:
        windows = mostly_moving(windows, model, noise_level, effort.windows)
        fit = Fit(Replay(scene, windows, noise_level))
        fit.settle_start()
        before = float(miss_scale(fit.misses).max())
        (information, inquest, values), count = _by_replay(fit, effort, unseen), len(windows)
        misfit = None if fit.replay.touches else (before, float(miss_scale(fit.misses).max()))
    motion = _motion(scene, episodes, seconds, values, sliding)
    return Dynamics(unknowns, information, inquest, sliding, count, misfit, motion, bool(smoothed))


def _by_replay(fit: Fit, effort: Effort, unseen: set[tuple[str, str]]) -> tuple[Information, Inquest, Values]:
    unknowns, belief = fit.unknowns, Belief.of_training(fit.unknowns)
    seen = [(each.kind, each.part) not in unseen for each in unknowns.all]
    for _ in range(effort.passes):
        whole = fit.information()
        information = replace(whole, precision=whole.precision * np.outer(seen, seen), pull=whole.pull * seen)
        if not (fit.replay.touches and fit.replay.model.floating):  # there, the masses' errors allow for it
            information = information.allowing(unknowns.scale_error(fit.values))
        inquest = Inquest(unknowns, information, belief)
        values = _next_values(unknowns, inquest, fit.replay.touches)
        arrived = np.abs((values - fit.values) / unknowns.scale).max() < effort.near
        if not (arrived and fit.replay.touches):  # there, nothing reads the last misses
            fit.move(values)
            fit.settle_start()
        if arrived:
            break
    return information, inquest, values


def _next_values(unknowns: Unknowns, inquest: Inquest, touches: bool) -> Values:
    values = unknowns.nominal + inquest.afterwards().mean * unknowns.scale
    if touches:  # together, its zeros would wander off to mimic the floor's give. Only a suspect one moves
        zeros, suspect = unknowns.places["encoder_offset"], inquest.largest("encoder_offset")
        moved = suspect.size * suspect.suspect.direction * unknowns.scale * (abs(suspect.score) > _SUSPECT)
        values[zeros] = (unknowns.nominal + moved)[zeros]
    return np.maximum(values, unknowns.least)


def _motion(
    scene: Scene, episodes: Sequence[RecordedEpisode], seconds: float, fitted: Values, sliding: frozenset[str]
) -> Motion:
    robot = scene.robot
    cuts = (cut([each], robot, seconds, len(each.command)) for each in episodes)
    windows = max(islice(filter(None, cuts), 10), key=len)
    windows = windows.some(range(min(len(windows), round(_PLOTTED / seconds))))
    fit, measured = Fit(Replay(scene, windows)), windows.sensors["joint_vel"][:, windows.lead :]
    columns, replayed = slice(len(robot.joints), 2 * len(robot.joints)), []
    for values in (fit.values, fitted):
        fit.move(values)
        fit.settle(fit.replay.states.unmeasured, 1)
        replayed.append(
            np.concatenate([measured[:, :1], fit.replay(fit.values, fit.shifts)[..., columns]], axis=1)
        )
    time = np.multiply(windows.tick, robot.period)[:, None] + windows.time[:, windows.lead :]
    units = {name: "m/s" if name in sliding else "rad/s" for name in robot.joints}
    return Motion(time, measured, replayed[0], replayed[1], units)
