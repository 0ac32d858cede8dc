"""The motor law: from a command and a joint's motion to the torque on that joint.

Training, the simulated rigs and system identification all call these. They take torch tensors or numpy
arrays alike, with one column for each motor. `drive_torque` is what `dg_safety.c` computes on the robot.
"""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from firmware_bridge.robot.spec import RobotSpec

Array = Any  # a torch tensor or a numpy array
_UNLIMITED = 1e12  # stands for no limit; it is finite because infinity times zero is NaN
# A command's cadence: how it stands to those before it, which decides how a servo approaches it.
STREAMED, AFTER_HOLD, REPEATED = range(3)


@dataclass(frozen=True)
class Motors:
    """The constants of the motor law, at the joint. For a sliding joint, read N for N m and m for rad.

    Attributes:
        kp: The position gain, in N m/rad.
        kd: The velocity gain, in N m s/rad.
        command_gain: `kp` where a command is a position, the nominal kd where a speed, and 1 where a torque.
        per_feedforward_limit: 1 / `limit` where a command is a speed, and elsewhere 0. A speed is sent as a
            feedforward torque, and its gain is lowered to keep that within the limit.
        limit: The most that the PD loop may ask for, in N m.
        stall: The torque at rest of a motor with a no-load speed, in N m.
        droop: How fast that torque falls with speed on a drive, in N m s/rad.
        back_emf: The torque that a servo loses with speed at any voltage, in N m s/rad.
        dead_zone: The torque that backlash takes off, in N m, as nothing acts across the free play.
        strength: A factor on the torque delivered.
        load_friction: A gearbox's dry friction, as a share of the motor's torque.
        rate_limit: The top speed of a servo's inner target, in rad/s.
        acceleration_limit: That target's top acceleration, in rad/s^2.
    """

    kp: Array
    kd: Array
    command_gain: Array
    per_feedforward_limit: Array
    limit: Array
    stall: Array
    droop: Array
    back_emf: Array
    dead_zone: Array
    strength: Array
    load_friction: Array
    rate_limit: Array
    acceleration_limit: Array


def motors_of(robot: RobotSpec, values: Mapping[str, Array], array: Callable[[list[float]], Array]) -> Motors:
    """Work out the motor law's constants for a robot.

    Args:
        robot: Gives the nominal motors.
        values: The value of each quantity in `randomization.QUANTITIES` that concerns a motor.
        array: Makes a row of the same kind as those values, such as `np.array`.
    """
    actuators = [robot.actuators[name] for name in robot.actuated]
    by_torque = array([float(motor.mode == "torque") for motor in actuators])
    speed_kd = array([motor.kd * (motor.mode == "velocity") for motor in actuators])
    is_servo = array([float(motor.kind == "servo") for motor in actuators])
    limit = array([motor.torque_limit for motor in actuators])
    kp = array([motor.kp * motor.kp_factor for motor in actuators]) * values["kp"]
    no_load_speed = array([motor.no_load_speed or math.inf for motor in actuators]) * values["motor_speed"]
    acceleration_limit = array([motor.acceleration_limit or _UNLIMITED for motor in actuators])
    return Motors(
        kp=kp,
        kd=array([motor.kd * motor.kd_factor for motor in actuators]) * values["kd"],
        command_gain=kp + by_torque + speed_kd,
        per_feedforward_limit=(speed_kd > 0) / limit,
        limit=limit,
        stall=array([motor.torque_limit if motor.no_load_speed else _UNLIMITED for motor in actuators]),
        droop=limit / no_load_speed * (1 - is_servo),
        back_emf=limit / no_load_speed * is_servo,
        dead_zone=kp * values["backlash"] / 2,
        strength=array([motor.strength for motor in actuators]) * values["motor_strength"],
        load_friction=values["load_friction"] * is_servo,
        rate_limit=array([motor.rate_limit or _UNLIMITED for motor in actuators]) * values["rate_limit"],
        acceleration_limit=acceleration_limit * values["acceleration_limit"],
    )


def has_inner_target(robot: RobotSpec) -> bool:
    """Tell whether any of the robot's servos limits the speed or acceleration of its own target."""
    return any(motor.rate_limit or motor.acceleration_limit for motor in robot.actuators.values())


def cadence_of(is_repeated: Array, follows_a_repeat: Array) -> Array:
    """Tell each command's cadence, from whether it equals the one before it, and whether that one did."""
    return (REPEATED * is_repeated + AFTER_HOLD * follows_a_repeat).clip(max=REPEATED)


def inner_target(
    motors: Motors, target: Array, speed: Array, command: Array, cadence: Array, timestep: float
) -> tuple[Array, Array]:
    """Advance by one step the target that a servo's own loop follows. It brakes in time to arrive.

    Real STS3215s ramp along a sine, but leap at a step that is sent at every tick. So the acceleration limit
    holds only for a stream of changing commands. A command that ends a hold starts at full speed, and one
    that is repeated does not brake either.

    Args:
        motors: Gives the limits.
        target: The inner target now, in rad.
        speed: Its speed now, in rad/s.
        command: Where it is heading, in rad.
        cadence: That command's, from `cadence_of`.
        timestep: The step, in s.

    Returns:
        The next target and speed.
    """
    error = command - target
    braking = motors.acceleration_limit + (cadence == REPEATED) * _UNLIMITED
    fastest = ((2 * braking * abs(error)) ** 0.5).clip(max=motors.rate_limit)
    change = (motors.acceleration_limit + (cadence != STREAMED) * _UNLIMITED) * timestep
    speed = (error / timestep).clip(-fastest, fastest).clip(speed - change, speed + change)
    return target + speed * timestep, speed


def inner_targets(motors: Motors, commands: Array, cadences: Array, timestep: float) -> Iterator[Array]:
    """Yield a servo's inner target at each step, from rest at the first command. Time is the first axis."""
    target = commands[0]
    speed = 0 * target
    for command, cadence in zip(commands, cadences, strict=True):
        target, speed = inner_target(motors, target, speed, command, cadence, timestep)
        yield target


def drive_torque(motors: Motors, command: Array, position: Array, velocity: Array) -> Array:
    """Give the torque that the PD loop asks of the motor. `position` is as the encoder reads it."""
    at_rest = command * motors.command_gain
    excess = (abs(at_rest) * motors.per_feedforward_limit).clip(min=1)
    asked = (at_rest - motors.kp * position - motors.kd * velocity) / excess
    return asked.clip(-motors.limit, motors.limit)


def motor_torque(motors: Motors, asked: Array, velocity: Array) -> Array:
    """Give the torque delivered for `asked` once the lag has passed, less the losses to speed and play."""
    lost = velocity * motors.droop
    lowest = (-motors.stall - lost).clip(max=0)
    highest = (motors.stall - lost).clip(min=0)
    torque = asked.clip(lowest, highest)
    torque = torque - torque.clip(-motors.dead_zone, motors.dead_zone)
    return (torque - velocity * motors.back_emf) * motors.strength


def load_friction(motors: Motors, torque: Array) -> Array:
    """Give the dry friction, in N m, that a gearbox adds while its motor delivers `torque`."""
    return motors.load_friction * abs(torque)


def lag_share(lag: Array, timestep: float) -> Array:
    """Give the share of the gap that a first-order lag closes in one step. `lag` is its time constant."""
    return 1 - math.e ** (-timestep / lag.clip(min=1e-9))
