"""The link and the firmware, for a whole batch: delayed commands, the PD loop and the gain ramp."""

import math

import torch
from torch import Tensor

from firmware_bridge.errors import InputError
from sim_train.physics.mujoco_batch import MujocoBatch
from sim_train.physics.mujoco_library import Ids
from sim_train.sim.actuator import cadence_of, drive_torque, has_inner_target, inner_target
from sim_train.sim.compiled_step import CompiledStep, control_step
from sim_train.sim.plant import Plant


class Drive:
    """Stands in for the link and the firmware of every robot in a plant.

    It delays the commands and never the PD loop, which runs at every physics step as on the robot.

    Attributes:
        hold: (robots, motors): the command that keeps each robot where it was armed, while its gains ramp.
    """

    def __init__(self, plant: Plant) -> None:
        self._plant = plant
        robot = plant.scene.robot
        self._substeps = plant.scene.substeps
        motors = [robot.actuators[name] for name in robot.actuated]
        self._has_inner_target = has_inner_target(robot)
        self._by_position = torch.tensor([motor.mode == "position" for motor in motors])
        self._rows = torch.arange(plant.count)
        longest_delay = robot.uncertainty.delay[1]
        if plant.on_host:  # a fault may have taken it past the range
            longest_delay = max(longest_delay, round(float(plant.parameters["delay"].max()), 6))
        self._remembered = 2 if self._has_inner_target else 0  # earlier commands, which give one its cadence
        depth = math.ceil(longest_delay * robot.rate) + 1 + self._remembered
        self._sent = torch.zeros(depth, plant.count, len(motors))  # newest first
        # For each physics step of a period, the row of `_sent` that has reached each robot by then.
        self._age = torch.zeros(self._substeps, plant.count, dtype=torch.long)
        self.hold = torch.zeros(plant.count, len(motors))
        self._target = torch.zeros_like(self.hold)
        self._target_speed = torch.zeros_like(self.hold)
        self._encoder_offset = torch.zeros_like(self.hold)
        self._compiled = self._compile()

    def reset(self, chosen: Tensor) -> None:
        """Arm the chosen robots where they stand. Every robot takes up its current delay and offsets."""
        plant = self._plant
        parameters = plant.parameters
        self._encoder_offset.copy_(plant.driven(parameters["encoder_offset"]))
        pose = (plant.driven(plant.position) + self._encoder_offset) * self._by_position
        self.hold.copy_(torch.where(chosen[:, None], pose, self.hold))
        self._sent.copy_(torch.where(chosen[:, None], self.hold, self._sent))
        self._target.copy_(torch.where(chosen[:, None], self.hold, self._target))
        self._target_speed.masked_fill_(chosen[:, None], 0.0)
        delay_steps = torch.round(parameters["delay"].T / plant.timestep).long()
        sent_at_step = torch.arange(self._substeps)[:, None] - delay_steps
        age = -(sent_at_step // self._substeps)
        oldest = len(self._sent) - 1 - self._remembered
        if self._compiled and (age.min() < 0 or age.max() > oldest):  # the C would read outside `_sent`
            raise InputError("A robot's delay is out of range. Set it before making the environment.")
        self._age.copy_(age)

    def advance(self, command: Tensor, ramp: Tensor, needed: Ids = None) -> None:
        """Send a command, and run the plant for one control period.

        Args:
            command: (robots, motors): a position, a speed or a torque, by each motor's mode.
            ramp: (physics steps, robots, 1): the share of the PD loop's output that is applied.
            needed: The robots that matter. The others may be left where they are.
        """
        plant = self._plant
        if self._compiled and not plant.noisy_loop:
            self._compiled(command, ramp, needed)
            return
        self._sent.copy_(torch.cat([command[None], self._sent[:-1]]))
        arrived = self._sent[self._age, self._rows]
        if self._has_inner_target:
            previous = self._sent[self._age + 1, self._rows]
            cadence = cadence_of(arrived == previous, previous == self._sent[self._age + 2, self._rows])
            arrived = torch.stack([self.follow(*step) for step in zip(arrived, cadence, strict=True)])
        for substep, target in enumerate(arrived):
            plant.step(self.torque(target) * ramp[substep], sense=substep == self._substeps - 1)

    def torque(self, target: Tensor) -> Tensor:
        """Give the torque that the PD loop asks for, to reach a command or a servo's inner target."""
        plant = self._plant
        if plant.noisy_loop:
            readings = plant.measure_joints(plant.position, plant.velocity)
            position = plant.driven(readings["joint_pos"])
            velocity = plant.driven(readings["joint_vel"])
        else:
            position = plant.driven(plant.position) + self._encoder_offset
            velocity = plant.driven(plant.velocity)
        return drive_torque(plant.motors, target, position, velocity)

    def follow(self, command: Tensor, cadence: Tensor) -> Tensor:
        """Move the servos' inner targets one physics step towards `command`, and return them."""
        plant = self._plant
        target, speed = inner_target(
            plant.motors, self._target, self._target_speed, command, cadence, plant.timestep
        )
        self._target.copy_(target)
        self._target_speed.copy_(speed)
        return target

    def _compile(self) -> CompiledStep | None:
        """Return `advance` in C, which only MuJoCo on the CPU can run."""
        if not isinstance(self._plant.physics, MujocoBatch) or control_step() is None:
            return None
        state = {
            "sent": self._sent,
            "age": self._age,
            "zero": self._encoder_offset,
            "target": self._target,
            "target_speed": self._target_speed,
        }
        return CompiledStep(self._plant, state)
