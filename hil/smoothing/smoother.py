"""Gauss-Newton over the unknowns and every window's path at once."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from deploy.recording import RecordedEpisode
from hil.data.windows import Windows, mean_commands
from hil.fitting.fit import Information, resolved
from hil.fitting.states import base_imu, reading_noise
from hil.fitting.unknowns import ARMATURE, SLOPE, SPRING, STRETCH, Unknown, Unknowns
from hil.smoothing.body import Body
from hil.smoothing.errors import smoothed_errors
from hil.smoothing.feet import GIVE, on_its_feet, round_feet
from hil.smoothing.joints import Joints
from hil.smoothing.readings import GYRO_BIAS, Readings
from hil.smoothing.stretch import Stretch
from hil.smoothing.windows import even_windows
from hil.stats import Values
from sim_train.learning.advantages import MAD_TO_STD
from sim_train.physics.model import Model, floor_pairs, may_collide
from sim_train.scene import Scene


@dataclass(frozen=True)
class Plan:
    lengths: tuple[float, ...]  # s, of a window. The shorter are for episodes that soon end
    held: int  # passes that fit the paths alone
    slacks: tuple[float, ...]  # one for each pass: tight forces on a wrong path would only hold it there


_IN_THE_AIR = Plan((1.6, 0.5, 0.2), 1, (4, 2, 1, 1))
_ON_FEET = Plan((0.5, 0.3, 0.16), 2, (16, 16, 8, 4, 2, 1, 1, 1))
_FEWEST_SECONDS = 0.5
_MOST_STEPS, _MOST_SLOPES = 20_000, 17e6  # which bound the time and the memory
_LEAD = 2  # ticks
_USUAL = 1.5  # times the median window's misfit, past which a window counts for less
_FITS, _SETTLED = 1.3, 0.5  # times the noise, in the worst channel, and the last step in `Unknowns.scale`
_MORE_PASSES = 2  # if it has not settled
_DOUBTED = 0.07  # and more with each lost tick, which may hide a lost command
_FAINT, _ROUNDING = 1e-3, 1e-9  # of an unknown's precision, and of a blend's against its parts'
_HELD, _LET_GO, _LACKING = 1e6, 0.1, 3.0  # priors' precisions, and a size, in `Unknowns.scale`
_GYRO_BIAS, _GIVE = 0.02, 0.003  # rad/s and m, the spreads that are expected


@dataclass(frozen=True)
class Smoothed:
    values: Values
    information: Information
    windows: int
    errors: Values  # in place of `Unknowns.error`


def can_smooth(model: Model) -> bool:
    """Every joint is read, and the robot touches nothing, or it has round feet on one level floor."""
    mj = model.mj
    if mj.nv != len(model.dof_index) + 6 * model.floating or mj.neq or mj.ntendon:
        return False
    if not model.floating:
        return not may_collide(mj)
    floors = list({floor for floor, _ in floor_pairs(mj)})
    level = len(floors) == 1 and not (mj.geom_bodyid[floors[0]] or mj.geom_quat[floors[0], 1:3].any())
    return bool(level and base_imu(model) and round_feet(mj))


def smooth(
    scene: Scene,
    episodes: Sequence[RecordedEpisode],
    unknowns: Unknowns,
    noise_level: float = 1.0,
    zeros: Mapping[str, float] | None = None,
) -> Smoothed | None:
    """None unless it applies to this robot, and explains these readings to about their noise.

    It starts from the encoders' offsets in `zeros`, since a large one would put the feet far from the floor.
    """
    model = Model(scene.for_rig())
    if not can_smooth(model) or any(each.log for each in episodes):
        return None
    plan = _ON_FEET if model.floating else _IN_THE_AIR
    steps = min(_MOST_STEPS, _MOST_SLOPES / (model.mj.nv * (len(unknowns.all) + 3 * model.mj.nv)))
    if not (windows := even_windows(episodes, scene.robot, plan.lengths, steps * model.mj.opt.timestep)):
        return None
    extras = [Unknown(GYRO_BIAS, axis, 0, 0, _GYRO_BIAS, -np.inf) for axis in "xyz"]
    extras.append(Unknown(GIVE, None, 0, 0, _GIVE, -np.inf))
    offsets = np.array([(zeros or {}).get(name, 0.0) for name in scene.robot.joints])
    smoother = _Smoother(model, Unknowns(model, [*unknowns.all, *extras]), windows, noise_level, offsets)
    if len(smoother.stretches) * windows.ticks * scene.robot.period < _FEWEST_SECONDS:
        return None
    try:
        with np.errstate(over="raise", invalid="raise"):
            for index, slack in enumerate(plan.slacks):
                step = smoother.improve(slack, hold=index < plan.held)
            for _ in range(_MORE_PASSES):
                step = step if step < _SETTLED else smoother.improve(1, hold=False)
    except (np.linalg.LinAlgError, FloatingPointError):
        return None
    lost, doubted = float(np.isnan(windows.sensors["joint_pos"]).mean()), smoother.doubted()
    if not (smoother.misfit() < _FITS and doubted < _DOUBTED + 3 * lost and step < _SETTLED):
        return None
    count, give = len(unknowns.all), float(smoother.values[-1])
    errors = smoothed_errors(model, unknowns, give, doubted)
    return Smoothed(smoother.values[:count], smoother.information(count), len(smoother.stretches), errors)


class _Smoother:
    def __init__(
        self, model: Model, unknowns: Unknowns, windows: Windows, noise_level: float, offsets: Values
    ) -> None:
        self._unknowns, self._body, noise = unknowns, Body(model), reading_noise(model, noise_level)
        joints, timestep, substeps = Joints(model, unknowns, noise), self._body.timestep, model.scene.substeps
        edges = np.arange(-_LEAD * substeps, windows.ticks * substeps + 1) - windows.delay[:, None] / timestep
        stretches = (
            Stretch(
                self._body, joints, unknowns, Readings(model, unknowns, noise, windows, row), command, offsets
            )
            for row, command in enumerate(mean_commands(windows.time / timestep, windows.command, edges))
        )
        self.stretches = [each for each in stretches if on_its_feet(model.mj, each.path[::substeps])]
        self.values = np.maximum(unknowns.nominal, unknowns.least)
        self.values[unknowns.places["encoder_offset"]] += offsets

    def improve(self, slack: float, hold: bool) -> float:
        """Gives the largest change of an unknown, in its scale."""
        unknowns, values, scale = self._unknowns, self.values, self._unknowns.scale
        named = unknowns.named(values)
        self._body.weigh(named["mass"], named["payload"].item(), named[SLOPE], named[ARMATURE])
        if hold:
            for each in self.stretches:
                each.linearise(values, slack)[1](0 * values)
            return 0.0
        linear, follows = zip(*(each.linearise(values, slack) for each in self.stretches), strict=True)
        misfits = np.array([each.misfit for each in self.stretches])
        forms = np.array(linear) * np.minimum(1, _USUAL * np.median(misfits) / misfits)[:, None, None] ** 2
        self._precisions = forms[:, :-1, :-1] * np.outer(scale, scale)
        self._pulls = self._precisions @ ((values - unknowns.nominal) / scale) - forms[:, :-1, -1] * scale
        self._best = self._solve(self._precisions.sum(0), self._pulls.sum(0))
        self.values = np.maximum(unknowns.nominal + self._best * scale, unknowns.least)
        for follow in follows:
            follow(self.values - values)
        return float(np.abs((self.values - values) / scale).max())

    def _solve(self, precision: Values, pull: Values) -> Values:
        """Of what a joint may lack, at most one is let move. Together they would mimic every other error."""
        lacks = [place for kind in (SPRING, ARMATURE, STRETCH) for place in self._unknowns.places[kind]]
        prior = np.ones(len(pull))
        prior[lacks] = _HELD
        covariance = np.linalg.inv(precision + np.diag(prior))
        # Each one's size and variance, were it alone let go.
        left = (1 - _HELD * covariance.diagonal()[lacks]).clip(min=1e-12) * _HELD
        sizes = _HELD * (covariance @ pull)[lacks] / (left + 1)
        best = int(np.argmax(np.square(sizes) * (left + 1)))
        if abs(sizes[best]) > _LACKING:
            prior[lacks[best]] = _LET_GO
        return np.linalg.solve(precision + np.diag(prior), pull)

    def misfit(self) -> float:
        missed = np.concatenate([each.missed for each in self.stretches])
        return MAD_TO_STD * float(np.median(np.abs(missed), axis=0).max())

    def doubted(self) -> float:
        """The share of the worst joint's forces that had to be set aside, to follow the readings."""
        return 1 - float(np.concatenate([each.force_trust for each in self.stretches]).mean(0).min())

    def information(self, count: int) -> Information:
        """On the first `count` unknowns, whatever the others may be."""
        precision, pull = self._precisions.sum(0), self._pulls.sum(0)
        # The windows' own scatter says how far the weights overstate what is known.
        scatter = np.square(self._pulls - self._precisions @ self._best).sum(0)
        seen = precision.diagonal() > 1
        ratios = scatter[seen] / precision.diagonal()[seen]
        overstated = max(1.0, float(np.median(ratios))) if seen.any() else 1.0
        whole = Information(precision / overstated, pull / overstated)
        whole = whole.allowing(self._unknowns.scale_error(self.values))
        precision, pull = whole.precision, whole.pull
        others = precision[count:, count:] + np.eye(len(pull) - count)
        through = np.linalg.solve(others, precision[count:, :count]).T
        kept = precision[:count, :count] - through @ precision[count:, :count]
        shown = kept.diagonal() > _FAINT
        pull = (pull[:count] - through @ pull[count:]) * shown
        return Information(*resolved(kept * np.outer(shown, shown), pull, _ROUNDING), overstated)
