"""What is fitted, how far from the robot file each is believed to lie, and its bounds."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from firmware_bridge.errors import InputError, unknown
from hil.data.windows import Windows
from hil.fitting.unknowns import CONTACT_TIME, TILT, Unknown, sliding_joints, trained_ranges
from sim_train.physics.model import Model, floor_pairs

LONGEST_DELAY = 0.12  # s
MASS_DOUBT = 0.15
ABSENT = "the robot has none"
SCALED = ("mass", "motor_strength", "kp", "kd", "friction", "damping", "armature")
KNOWN = "given as known"
_INCIDENTAL = ("encoder_offset", TILT, CONTACT_TIME)  # fitted along, since they would bias the rest
_ENGINE_ERROR = 0.015  # the share by which two physics engines disagree; twice that with contacts
_FRICTION_SHARE, _USUAL_SPEED, _USUAL_ACCELERATION = 0.03, 3.0, 30.0
_SATURATED = 0.01  # of the ticks


@dataclass(frozen=True)
class Quantity:
    """`unknown.error` is the standard deviation of the belief before the fit."""

    unknown: Unknown
    unit: str = ""
    size: float = 1.0  # of 1 in the fit, in `unit`
    floor: float = 0.0  # the least standard deviation that a fit may claim
    held: str = ""  # why it is not fitted

    @property
    def name(self) -> str:
        return self.unknown.kind + (f":{self.unknown.part}" if self.unknown.part else "")

    @property
    def is_reported(self) -> bool:
        return self.unknown.kind not in _INCIDENTAL and self.held != ABSENT


def quantities(model: Model, windows: Windows, timed: float | None, known: Sequence[str]) -> list[Quantity]:
    """`timed` is the delay that a firmware measured. `known` holds kinds, or KIND:PART."""
    error = _ENGINE_ERROR * (2 if floor_pairs(model.mj) else 1)
    listed = [
        *_timing(model, timed),
        *_motors(model, windows, error),
        *_joints(model, error),
        *_bodies(model, error),
    ]
    names = list(dict.fromkeys(name for each in listed for name in (each.unknown.kind, each.name)))
    for name in known:
        if name not in names:
            raise InputError("--known: " + unknown("parameter", name, names))
    listed = [
        replace(each, held=KNOWN) if {each.name, each.unknown.kind} & set(known) and not each.held else each
        for each in listed
    ]
    return listed + [Quantity(each) for each in trained_ranges(model) if each.kind in _INCIDENTAL]


def sets_the_scale(listed: Sequence[Quantity]) -> bool:
    return any(
        each.held == KNOWN and each.unknown.kind in ("mass", "kp", "motor_strength") for each in listed
    )


def body_names(model: Model) -> list[str]:
    return [model.mj.body(index).name or f"body {index}" for index in range(1, model.mj.nbody)]


def _near(kind: str, part: str | None, value: float, doubt: float, least: float, most: float) -> Unknown:
    return Unknown(kind, part, value, value, doubt, min(least, value), max(most, value))


def _factor(kind: str, part: str | None, centre: tuple[float, float], doubt: float) -> Unknown:
    return _near(kind, part, sum(centre) / 2, doubt, 0.1, 5.0)


def _timing(model: Model, timed: float | None) -> Iterator[Quantity]:
    ranges, step = model.scene.robot.uncertainty, float(model.mj.opt.timestep)
    # The integrator's own lead, of up to half a step, passes for a delay.
    delay, doubt = (sum(ranges.delay) / 2, 0.03) if timed is None else (timed, 0.005)
    yield Quantity(_near("delay", None, delay, doubt, 0.0, LONGEST_DELAY + (timed or 0)), "s", floor=step / 3)
    lag = max(sum(ranges.motor_lag) / 2, step / 4)  # any shorter, and a physics step shows none of it
    yield Quantity(_near("motor_lag", None, lag, 0.015, step / 4, 0.2), "s", floor=step / 3)


def _motors(model: Model, windows: Windows, error: float) -> Iterator[Quantity]:
    robot, sliding = model.scene.robot, sliding_joints(model)
    position, velocity = (
        windows.sensors[name][:, :-1, model.actuated] for name in ("joint_pos", "joint_vel")
    )
    for index, name in enumerate(robot.actuated):
        motor, (length, torque) = robot.actuators[name], _units(name in sliding)
        asked = motor.kp * (windows.command - position)[..., index] - motor.kd * velocity[..., index]
        in_gains = motor.kp and (np.abs(asked) > motor.torque_limit).mean() < _SATURATED
        held = "the motor never reached its limit, so its kp and kd stand for this" if in_gains else ""
        ranges, no_gain = robot.uncertainty, "" if motor.kp else ABSENT
        yield Quantity(
            _factor("motor_strength", name, ranges.motor_strength, 0.35), "", motor.strength, error, held
        )
        kp, kd = motor.kp * motor.kp_factor, motor.kd * motor.kd_factor
        yield Quantity(_factor("kp", name, ranges.kp, 0.35), f"{torque}/{length}", kp, error, no_gain)
        yield Quantity(
            _factor("kd", name, ranges.kd, 0.35), f"{torque} s/{length}", kd, error, "" if kd else ABSENT
        )
        play = 0.002 if name in sliding else 0.02
        yield Quantity(
            _near("backlash", name, motor.backlash, play, 0.0, 5 * play), length, 1, play * error, no_gain
        )


def _joints(model: Model, error: float) -> Iterator[Quantity]:
    mj, robot, sliding = model.mj, model.scene.robot, sliding_joints(model)
    for name, dof in zip(robot.joints, model.dof_index, strict=True):
        motor, inertia, (length, torque) = robot.actuators.get(name), mj.dof_M0[dof], _units(name in sliding)
        scale = _FRICTION_SHARE * (motor.torque_limit if motor else inertia * _USUAL_ACCELERATION)
        for kind, value, doubt, unit in (
            ("friction", mj.dof_frictionloss[dof] * sum(robot.uncertainty.friction) / 2, scale, torque),
            (
                "damping",
                mj.dof_damping[dof] * sum(robot.uncertainty.damping) / 2,
                scale / _USUAL_SPEED,
                f"{torque} s/{length}",
            ),
            ("armature", mj.dof_armature[dof], inertia / 4, "kg" if name in sliding else "kg m^2"),
        ):
            doubt = max(doubt, value)
            fitted = _near(kind, name, value, doubt, 0.0, value + 10 * doubt)
            yield Quantity(fitted, unit, floor=error * (doubt + 2 * value))


def _bodies(model: Model, error: float) -> Iterator[Quantity]:
    mj, ranges = model.mj, model.scene.robot.uncertainty
    for body, name in zip(map(mj.body, range(1, mj.nbody)), body_names(model), strict=True):
        mass, reach = float(body.mass[0]), float(np.linalg.norm(body.ipos))
        held = ABSENT if not mass else "" if body.weldid[0] else "it never moves"
        doubt = 0.5 if body.id == model.loaded_body else MASS_DOUBT  # that one may carry a payload
        yield Quantity(_factor("mass", name, ranges.mass, doubt), "kg", mass, error, held)
        yield Quantity(_factor("inertia", name, (1, 1), 0.3), "", 1, 2 * error, held)
        is_base = model.floating and body.id == 1
        for axis, at in zip("xy" * is_base, body.ipos, strict=False):
            yield Quantity(_near(f"centre_{axis}", name, at, 0.03, at - 0.2, at + 0.2), "m", 1, 0.002)
        held = ABSENT if is_base or reach < 1e-3 else held
        yield Quantity(_near("centre", name, 1.0, 0.1, 0.5, 1.5), "m", reach, error / 2, held)
    if floor_pairs(mj):
        yield Quantity(_factor("contact_friction", None, ranges.contact_friction, 0.4), floor=0.15)


def _units(slides: bool) -> tuple[str, str]:
    return ("m", "N") if slides else ("rad", "N m")
