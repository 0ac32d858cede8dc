"""A simulated rig's motor drives, which run the firmware's PD commands with gains of their own."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from firmware_bridge.state import Floats
from sim_train.sim.actuator import cadence_of, drive_torque, inner_target, motors_of
from sim_train.sim.plant import Plant

_TARGET_ROUNDING = 1e-6  # rad. The firmware works out a target afresh at each step, in single precision


class Drives:
    """The PD loop inside each motor's drive or servo, with the plant's true gains.

    Neither the host nor the firmware learns those gains, so no recording holds them.
    """

    def __init__(self, plant: Plant) -> None:
        robot = plant.scene.robot
        parameters = {name: values[0].numpy() for name, values in plant.parameters.items()}
        actuators = [robot.actuators[name] for name in robot.actuated]
        self._motors = motors_of(robot, parameters, np.array)
        self._joint_of_motor = plant.model.actuated
        self._timestep = plant.timestep
        self._substeps = plant.scene.substeps
        self._kp_factor = parameters["kp"] * [actuator.kp_factor for actuator in actuators]
        self._kd_factor = parameters["kd"] * [actuator.kd_factor for actuator in actuators]
        self._is_drive = np.array([actuator.kind == "drive" for actuator in actuators])  # and not a servo
        self._is_position = np.array([actuator.mode == "position" for actuator in actuators])
        has_nominal_gains = np.all([self._kp_factor == 1, self._kd_factor == 1])
        self._gives_firmware_torque = self._is_drive.all() and has_nominal_gains
        self._inner_target: Floats | None = None
        self._inner_speed: NDArray[np.floating] = np.zeros(len(actuators))
        self._last_target: NDArray[np.floating] = np.zeros(len(actuators))
        self._steps_unchanged = np.zeros(len(actuators))
        self._is_repeated = np.zeros(len(actuators), bool)
        self._follows_a_repeat = np.zeros(len(actuators), bool)
        self._has_new_command = False

    def reset(self) -> None:
        """Forget the inner targets. A servo that is switched on starts its own where it stands."""
        self._inner_target = None

    def note_command(self) -> None:
        """Note that the host has just sent something.

        An unchanged target counts as repeated only after this, and not while the next command is merely late.
        """
        self._has_new_command = True

    def step(
        self,
        commands: NDArray[np.void],
        sensors: Mapping[str, Floats],
        repeated: NDArray[np.bool_] | None = None,
    ) -> tuple[Floats, Floats]:
        """Run the drives for one physics step.

        Args:
            commands: The firmware's, one a motor, with `target`, `kp`, `kd`, `feedforward` and `torque`.
            sensors: The encoders' readings.
            repeated: Whether each servo was sent the same target again, which lifts its acceleration limit.
                By default, it is inferred from the targets and from `note_command`.

        Returns:
            The torque in N m that each drive asks of its motor, and 1 where it is powered. Each is (motors,).
        """
        powered = self._is_drive | (commands["kp"] > 0)
        if self._gives_firmware_torque:
            return commands["torque"], powered.astype(np.float32)
        motors = self._motors
        position = sensors["joint_pos"][self._joint_of_motor]
        velocity = sensors["joint_vel"][self._joint_of_motor]
        target = self._advance_inner_target(commands["target"], position, powered, repeated)
        # At its limit the firmware shrinks the gains that it sends. Training's drives keep theirs.
        saturated = self._is_position & np.isclose(np.abs(commands["torque"]), motors.limit)
        kp = np.where(saturated & (commands["kp"] > 0), motors.kp, commands["kp"] * self._kp_factor)
        kd = np.where(saturated, motors.kd, commands["kd"] * self._kd_factor)
        torque_at_zero = kp * target + commands["feedforward"]  # for a joint at rest at position 0
        commanded_motors = replace(motors, kp=kp, kd=kd, command_gain=1.0)
        torque = drive_torque(commanded_motors, torque_at_zero, position, velocity)
        return torque.astype(np.float32), powered.astype(np.float32)

    def _advance_inner_target(
        self, target: Floats, position: Floats, powered: NDArray[np.bool_], repeated: NDArray[np.bool_] | None
    ) -> Floats:
        """Move each servo's own target a step toward the firmware's. One with no power follows its joint."""
        if self._inner_target is None:
            previous = position
            speed = 0 * position
        else:
            previous = np.where(powered, self._inner_target, position)
            speed = self._inner_speed * powered
        is_unchanged = np.abs(target - self._last_target) <= _TARGET_ROUNDING
        self._steps_unchanged = (self._steps_unchanged + 1) * is_unchanged
        self._last_target = target.copy()
        if repeated is None:
            has_stood = self._steps_unchanged >= self._substeps
            repeated = has_stood & (self._is_repeated | self._has_new_command)
        self._follows_a_repeat = np.where(is_unchanged, self._follows_a_repeat, self._is_repeated)
        self._is_repeated = repeated
        self._has_new_command = False
        cadence = cadence_of(repeated, self._follows_a_repeat)
        self._inner_target, self._inner_speed = inner_target(
            self._motors, previous, speed, self._last_target, cadence, self._timestep
        )
        return self._inner_target
