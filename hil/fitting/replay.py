"""Replaying every window's commands in MuJoCo, side by side."""

from collections.abc import Mapping

import numpy as np
import torch
from torch import Tensor

from hil.fitting.states import States, base_imu, reading_noise
from hil.fitting.unknowns import CONTACT_TIME, TILT, Unknowns
from hil.fitting.windows import Windows
from hil.ranking import Values
from sim_train.drive import Drive
from sim_train.physics.model import floor_pairs
from sim_train.physics.mujoco_batch import MujocoBatch
from sim_train.plant import Plant
from sim_train.scene import Scene
from sim_train.threads import torch_threads

_LARGEST_MISS = 1e6  # in units of noise; stands for a replay that blew up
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
        self.noise = np.concatenate([noise[name] for name in channels])
        self.measured = np.concatenate(
            [windows.sensors[name][:, windows.lead + 1 :] for name in channels], -1
        )

        self._substeps = self._plant.scene.substeps
        self._lead = windows.lead * self._substeps
        times = np.arange(windows.command.shape[1] * self._substeps) / self._substeps  # in periods
        # A command that takes effect inside a physics step counts for its share of that step.
        ends = times[:, None] + 1 / self._substeps - windows.delay * robot.rate
        newest = np.ceil(ends - 1e-6) - 1
        self._commands = _blend(windows.command, newest - 1, ((ends - newest) * self._substeps).clip(max=1))
        before = np.broadcast_to(times[: self._lead, None], (self._lead, len(windows)))
        self._before = [
            _blend(windows.sensors[name][..., self.model.actuated], np.floor(before), before % 1)
            for name in ("joint_pos", "joint_vel")
        ]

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
        asked = drive.torque(pull[: self._lead], self._before[0] - plant.driven(offset), self._before[1])
        delivered = asked * plant.parameters["motor_strength"]
        plant.torque.copy_(delivered[0])
        for torque in delivered[1:]:
            plant.torque.lerp_(torque, plant.follow)

        rows = []
        for step, each in enumerate(pull[self._lead :], start=1):
            reads = step % self._substeps == 0
            plant.step(drive.torque(each, plant.driven(plant.position), plant.driven(plant.velocity)), reads)
            if reads:
                gyro = [self._physics.sensors()[name] for name in self._gyro]
                rows.append(torch.cat([plant.position + offset, plant.velocity, *gyro], dim=1))
        return torch.stack(rows, dim=1).double().numpy()

    def _errors(self, named: Mapping[str, Values]) -> tuple[Values, Values]:
        return named["encoder_offset"], named.get(TILT, np.zeros(3))

    def _configure(self, named: Mapping[str, Values]) -> None:
        plant, parameters = self._plant, self._plant.parameters
        for kind in ("motor_strength", "motor_lag", "encoder_offset", "mass", "payload", "contact_friction"):
            if kind in named:
                parameters[kind][:] = torch.tensor(named[kind])
        damped = torch.tensor(self.model.mj.dof_damping[self.model.dof_index] > 0)
        parameters["damping"][:, damped] = torch.tensor(named.get("damping", ())).float()
        parameters["friction"].zero_()
        parameters.added_friction[:] = torch.tensor(named["friction"])
        if CONTACT_TIME in named:
            self._physics.batch.expand("geom_solref")[..., 0] = named[CONTACT_TIME]
        plant.configure(plant.everyone)
        self._drive.reset(plant.everyone)


def _blend(series: Values, first: Values, share: Values) -> Tensor:
    """(times, windows, width): each window's row `first`, moved by `share` towards the next."""
    rows, last = np.arange(len(series)), series.shape[1] - 1
    a, b = (series[rows, (first + k).clip(0, last).astype(int)] for k in (0, 1))
    return torch.tensor(a + (b - a) * share[..., None]).float()
