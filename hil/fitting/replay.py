"""Replaying every window's commands in MuJoCo, side by side."""

import math
from collections.abc import Mapping

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from hil.data.windows import Windows, between, mean_commands
from hil.fitting.states import States, base_imu, reading_noise
from hil.fitting.unknowns import CONTACT_TIME, LACKS, LIGHTEST, TILT, Unknowns
from hil.stats import Values
from sim_train.drive import Drive
from sim_train.physics.model import floor_pairs
from sim_train.physics.mujoco_batch import MujocoBatch
from sim_train.plant import Plant
from sim_train.scene import Scene
from sim_train.threads import torch_threads

_LARGEST_MISS = 1e6  # in units of noise; stands for a replay that blew up
_ON_A_STEP = 0.01  # of a physics step, by which a device's clock may round
_PARAMETERS = (
    "motor_strength",
    "motor_lag",
    "kp",
    "kd",
    "encoder_offset",
    "mass",
    "payload",
    "contact_friction",
)
_SMOOTH_CONTACT = 0.01, 0.95, 0.003  # MuJoCo's solimp. A force that starts from zero has usable slopes


class Replay:
    """The channels are the joints' positions, their velocities, and a floating base's gyro."""

    def __init__(self, scene: Scene, windows: Windows, noise_level: float = 1.0) -> None:
        robot = scene.robot
        gyros = {name: each for name, each in robot.sensors.items() if each.kind in ("gyro", "orientation")}
        bare = {"probes": {}, "robot": robot.model_copy(update={"sensors": gyros})}
        self.windows, self._plant = (
            windows,
            Plant(scene.for_rig().model_copy(update=bare), count=len(windows)),
        )
        self.model, self._drive = self._plant.model, Drive(self._plant)
        assert isinstance(self._plant.physics, MujocoBatch)
        self._physics = self._plant.physics
        self.touches = bool(floor_pairs(self.model.mj))
        self._physics.batch.expand("geom_solimp")[..., :3] = _SMOOTH_CONTACT
        self.unknowns, noise = Unknowns(self.model), reading_noise(self.model, noise_level)
        self.states = States(self.model, windows, noise)
        self._gyro = (base_imu(self.model) or ())[1:]
        channels = ("joint_pos", "joint_vel", *self._gyro)
        if windows.derived_velocity:
            noise["joint_vel"] = noise["joint_vel"] * _LARGEST_MISS
        self.noise = np.concatenate([noise[name] for name in channels])
        self.measured = np.concatenate(
            [windows.sensors[name][:, windows.lead + 1 :] for name in channels], -1
        )

        # From here on, times are in physics steps.
        times = windows.time / self._plant.timestep
        self._times = np.where(np.abs(times - times.round()) < _ON_A_STEP, times.round(), times)
        self._lead = math.ceil(-self._times[:, 0].min())
        self._edges = np.arange(-self._lead, math.ceil(self._times[:, -1].max()) + 1)
        self._readings = self._times[:, windows.lead + 1 :]
        self._read = np.unique([np.floor(self._readings).clip(min=1), np.ceil(self._readings)])
        self.delay_by(windows.delay)
        self._before = [
            _tensor(between(self._times, windows.sensors[name][..., self.model.actuated], self._edges[None]))
            for name in ("joint_pos", "joint_vel")
        ]

    def delay_by(self, seconds: Values) -> None:
        asked = self._edges - seconds[:, None] / self._plant.timestep
        self._commands = _tensor(mean_commands(self._times, self.windows.command, asked))

    def reach(self) -> NDArray[np.bool_]:
        """(unknowns, channels): what each unknown can change."""
        return np.array([[each.kind not in LACKS] * len(self.noise) for each in self.unknowns.all])

    def stand(self, values: Values) -> None:
        self.states.stand(*self._errors(self.unknowns.named(values)))

    def misses(self, values: Values, shifts: Values) -> Values:
        """Measured minus replayed, (windows, ticks, channels), in units of the sensors' noise."""
        misses = (self.measured - self(values, shifts)) / self.noise
        return np.nan_to_num(misses, nan=_LARGEST_MISS).clip(-_LARGEST_MISS, _LARGEST_MISS)

    @torch_threads()
    @torch.inference_mode()
    def __call__(self, values: Values, shifts: Values) -> Values:
        """For these values of the `unknowns`, from start states shifted so."""
        plant, drive, named = self._plant, self._drive, self.unknowns.named(values)
        self._configure(named)
        self._physics.restart(*self.states(*self._errors(named), shifts))
        plant.read_joints()
        pull, offset = drive.pull(self._commands), plant.parameters["encoder_offset"]
        position, velocity = (each[: self._lead] for each in self._before)
        delivered = plant.delivered(
            drive.torque(pull[: self._lead], position - plant.driven(offset), velocity)
        )
        plant.torque.copy_(delivered[0])
        for torque in delivered[1:]:
            plant.torque.lerp_(torque, plant.follow)

        rows, read = [], set(self._read.tolist())
        for step, each in enumerate(pull[self._lead :], start=1):
            plant.step(
                drive.torque(each, plant.driven(plant.position), plant.driven(plant.velocity)), step in read
            )
            if step in read:
                gyro = [self._physics.sensors()[name] for name in self._gyro]
                rows.append(torch.cat([plant.position + offset, plant.velocity, *gyro], dim=1))
        return between(self._read[None], torch.stack(rows, dim=1).double().numpy(), self._readings)

    def _errors(self, named: Mapping[str, Values]) -> tuple[Values, Values]:
        return named["encoder_offset"], named.get(TILT, np.zeros(3))

    def _configure(self, named: Mapping[str, Values]) -> None:
        plant, parameters = self._plant, self._plant.parameters
        for kind in _PARAMETERS:
            if kind in named:
                parameters[kind][:] = torch.tensor(named[kind])
        if "payload" in named:
            loaded = self.model.loaded_body
            spare = (parameters["mass"][:, loaded - 1, None] - LIGHTEST) * self.model.mj.body_mass[loaded]
            parameters["payload"].clamp_(min=-spare)
        if "damping" in named:
            damped = torch.tensor(self.model.mj.dof_damping[self.model.dof_index] > 0)
            parameters["damping"][:, damped] = torch.tensor(named["damping"]).float()
        parameters["friction"].zero_()
        parameters.added_friction[:] = torch.tensor(named["friction"])
        if CONTACT_TIME in named:
            self._physics.batch.expand("geom_solref")[..., 0] = named[CONTACT_TIME]
        plant.configure(plant.everyone)
        self._drive.reset(plant.everyone)


def _tensor(series: Values) -> Tensor:
    """As (times, windows, width)."""
    return torch.tensor(series.swapaxes(0, 1), dtype=torch.float32).contiguous()
