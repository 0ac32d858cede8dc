"""The body of a simulated robot: physics, imperfect motors and imperfect sensors. No controller."""

import math

import torch
from torch import Tensor

from sim_train.parameters import Parameters
from sim_train.physics.interface import open_physics
from sim_train.physics.model import Model
from sim_train.rotations import perturb
from sim_train.scene import Scene
from sim_train.seeds import new_generator


class Plant:
    """`count` robots, nominal until `parameters` is changed. A change takes effect at the next `reset`.

    Tensors are (robots, width). The plant has no delay: that belongs to whatever carries the commands.
    """

    def __init__(self, scene: Scene, physics: str = "mujoco", count: int = 1, seed: int = 0) -> None:
        self.scene, self.count = scene, count
        self.model = Model(scene)
        self.timestep = float(self.model.mj.opt.timestep)
        self.physics = open_physics(physics, self.model, count)
        self.on_host = physics != "warp"  # so looking at a value costs nothing
        self.parameters = Parameters(self.model, count)
        self.generator = new_generator(seed)
        self.everyone = torch.ones(count, dtype=torch.bool)

        robot = scene.robot
        joints = robot.joints.values()
        self.actuated = torch.tensor(self.model.actuated.tolist())
        self._all_driven = len(robot.actuators) == len(joints)
        self.home = torch.tensor([joint.home for joint in joints])
        self._noise = torch.tensor([[joint.noise, joint.velocity_noise] for joint in joints]).T[:, None]
        self._resolution = torch.tensor([joint.resolution for joint in joints])
        motors = [robot.actuators[name] for name in robot.actuated]
        self._limit = torch.tensor([motor.torque_limit for motor in motors])
        self._no_load_speed = torch.tensor([motor.no_load_speed or math.inf for motor in motors])
        self._has_speed_limit = any(motor.no_load_speed for motor in motors)
        self.torque = torch.zeros(count, len(motors))  # N m, as delivered
        self._follow = torch.ones_like(self.torque)
        self._droop = torch.zeros_like(self.torque)
        peaks = [name for name, probe in scene.probes.items() if probe.kind == "peak_force"]
        self._peaks = {name: torch.zeros(count, 1) for name in peaks}  # since the last `truth`
        self.position, self.velocity = self.home.repeat(count, 1), torch.zeros(count, len(joints))
        self.reset(self.everyone, self.position)

    def reset(
        self, chosen: Tensor, position: Tensor, velocity: Tensor | None = None, sense: bool = True
    ) -> None:
        """Apply `parameters` to the chosen robots, and place their joints."""
        self.physics.configure(chosen, self.parameters)
        self.physics.place(
            chosen, position, torch.zeros_like(position) if velocity is None else velocity, sense
        )
        self.torque.masked_fill_(chosen[:, None], 0.0)
        self._follow.copy_(-torch.expm1(-self.timestep / self.parameters["motor_lag"]))
        self._droop.copy_(self._limit / (self._no_load_speed * self.parameters["motor_speed"]))
        self._read_joints()

    def step(self, torque: Tensor, sense: bool = True) -> None:
        """Ask the motors for `torque` during one physics step."""
        if self._has_speed_limit:
            back = self.driven(self.velocity) * self._droop
            torque = torque.clamp((-self._limit - back).clamp(max=0), (self._limit - back).clamp(min=0))
        self.torque.lerp_(torque * self.parameters["motor_strength"], self._follow)
        self.physics.step(self.torque, sense)
        for name, peak in self._peaks.items():
            peak.clamp_(min=self.physics.sensors()[name].norm(dim=1, keepdim=True))
        self._read_joints()

    def driven(self, values: Tensor) -> Tensor:
        """The actuated joints' columns."""
        return values if self._all_driven else values.index_select(1, self.actuated)

    def push(self, joints: Tensor, base: Tensor) -> None:
        self.physics.push(joints, base)
        self._read_joints()

    def truth(self) -> dict[str, Tensor]:
        """What perfect sensors would read, and the probes."""
        values = {
            "joint_pos": self.position.clone(),
            "joint_vel": self.velocity.clone(),
        } | self.physics.sensors()
        for name, peak in self._peaks.items():
            values[name] = peak.clone()
            peak.zero_()
        return values

    def measure(self, truth: dict[str, Tensor]) -> dict[str, Tensor]:
        """What the robot's own sensors read."""
        level = self.parameters["sensor_noise"]
        jitter = self._normal(2, *self.position.shape) * self._noise * level
        position = truth["joint_pos"] + self.parameters["encoder_offset"] + jitter[0]
        counted = torch.round(position / self._resolution) * self._resolution
        readings = {
            "joint_pos": torch.where(self._resolution > 0, counted, position),
            "joint_vel": truth["joint_vel"] + jitter[1],
        }
        for name, sensor in self.scene.robot.sensors.items():
            error = self._normal(self.count, 3) * (sensor.noise * level) + self.parameters[f"bias:{name}"]
            if sensor.spike_share:
                hit = torch.rand(self.count, 1, generator=self.generator) < sensor.spike_share
                error += hit * self._normal(self.count, 3).sign() * sensor.spike_size
            readings[name] = (
                perturb(truth[name], error) if sensor.kind == "orientation" else truth[name] + error
            )
        return readings

    def _normal(self, *shape: int) -> Tensor:
        return torch.randn(shape, generator=self.generator)

    def _read_joints(self) -> None:
        position, velocity = self.physics.joints()
        self.position.copy_(position)
        self.velocity.copy_(velocity)
