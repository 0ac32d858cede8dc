"""MuJoCo on the CPU's threads."""

import mujoco
import numpy as np
import torch
from mujoco.batch import Batch
from torch import Tensor

from sim_train.parameters import Parameters
from sim_train.physics.model import Model
from sim_train.rotations import to_local
from sim_train.threads import cores

_NOTHING, _VELOCITY = mujoco.mjtStage.mjSTAGE_NONE, mujoco.mjtStage.mjSTAGE_VEL


class MujocoBatch:
    def __init__(self, model: Model, count: int) -> None:
        self.description = f"MuJoCo {mujoco.__version__}"
        self._model = model
        self.batch = Batch(model.mj, count, nthread=min(count, cores()))
        self._qpos, self._qvel = self.batch.bind("qpos"), self.batch.bind("qvel")
        self._applied = self.batch.bind("qfrc_applied")
        self._sensordata = self.batch.bind("sensordata") if model.sensors else np.zeros((count, 0))
        self._columns = {name: model.sensor_columns(name) for name in model.sensors}
        self._driven = model.dof_index[model.actuated]

    def configure(self, chosen: Tensor, parameters: Parameters) -> None:
        ids = np.flatnonzero(chosen.numpy())
        mj, expand, dofs = self._model.mj, self.batch.expand, self._model.dof_index
        mass = parameters["mass"].numpy()[ids]
        expand("body_mass")[ids, 1:] = mj.body_mass[1:] * mass
        expand("body_inertia")[ids, 1:] = mj.body_inertia[1:] * mass[..., None]
        for field, name in (("dof_frictionloss", "friction"), ("dof_damping", "damping")):
            expand(field)[ids[:, None], dofs] = getattr(mj, field)[dofs] * parameters[name].numpy()[ids]
        expand("geom_friction")[ids, :, 0] = (
            mj.geom_friction[:, 0] * parameters["contact_friction"].numpy()[ids]
        )
        self.batch.set_const(ids)

    def place(self, chosen: Tensor, position: Tensor, velocity: Tensor) -> None:
        ids = np.flatnonzero(chosen.numpy())
        self.batch.reset(ids, stage=_NOTHING)
        self._qpos[ids] = self._model.home
        self._qpos[ids[:, None], self._model.qpos_index] = position.numpy()[ids]
        self._qvel[ids[:, None], self._model.dof_index] = velocity.numpy()[ids]
        if self._columns:
            self.batch.forward(ids)

    def push(self, joints: Tensor, base: Tensor) -> None:
        self._qvel[:, self._model.dof_index] += joints.numpy()
        if self._model.floating:
            self._qvel[:, :2] += base.numpy()

    def step(self, torque: Tensor, sense: bool) -> None:
        self._applied[:, self._driven] = torque.numpy()
        self.batch.step(stage=_VELOCITY if sense and self._columns else _NOTHING)

    def joints(self) -> tuple[Tensor, Tensor]:
        return _tensor(self._qpos[:, self._model.qpos_index]), _tensor(self._qvel[:, self._model.dof_index])

    def sensors(self) -> dict[str, Tensor]:
        data = _tensor(self._sensordata)
        values = {name: data[:, columns] for name, columns in self._columns.items()}
        for name, sensor in self._model.sensors.items():
            if sensor.kind == "force":
                values[name] = to_local(values[name][:, :4], values[name][:, 4:])
        return values


def _tensor(values: np.ndarray) -> Tensor:
    return torch.from_numpy(values.astype(np.float32, order="C"))
