"""A window's readings, and by how much a path misses them."""

from collections.abc import Mapping

import numpy as np
from scipy.interpolate import CubicHermiteSpline
from scipy.spatial.transform import Rotation, Slerp

from hil.data.windows import Windows
from hil.fitting.states import base_imu, mounting_of
from hil.fitting.unknowns import STRETCH, TILT, Unknowns
from hil.smoothing.body import Passage, attitude
from hil.smoothing.least_squares import Term
from hil.stats import Values
from sim_train.physics.model import Model

GYRO_BIAS = "gyro_bias"


def encoded(model: Model, named: Mapping[str, Values], position: Values) -> Values:
    """What the encoders read at these positions."""
    return position + named["encoder_offset"] + named[STRETCH] * (position - model.home[model.qpos_index])


class Readings:
    def __init__(
        self, model: Model, unknowns: Unknowns, noise: Mapping[str, Values], windows: Windows, row: int
    ) -> None:
        self._model, self._unknowns, self._imu = model, unknowns, list(base_imu(model) or ())
        self._time, self._lead = windows.time[row], windows.lead
        self._sensors = {name: windows.sensors[name][row] for name in ("joint_pos", "joint_vel", *self._imu)}
        self._noise = np.concatenate([noise[name] for name in self._sensors])
        self._mountings = [mounting_of(model, name) for name in self._imu]
        self._steps = np.arange(windows.ticks + 1) * model.scene.substeps
        position, velocity = self._sensors["joint_pos"], self._sensors["joint_vel"]
        self._came = came = np.isfinite(position).all(1)
        self.joints = CubicHermiteSpline(self._time[came], position[came], velocity[came])

    def first_path(self, offsets: Values) -> Values:
        """Through the readings. A floating base stays where it is, and only turns."""
        model = self._model
        times = np.arange(-1, self._steps[-1] + 1) * model.mj.opt.timestep
        path = np.tile(model.home, (len(times), 1))
        path[:, model.qpos_index] = self.joints(times) - offsets
        if self._imu:
            turned = Slerp(self._time, self._seen())(times.clip(max=self._time[-1]))
            path[:, 3:7] = (turned * self._mountings[0].inv()).as_quat(scalar_first=True)
        return path

    def missed(self, values: Values, path: Values, passage: Passage) -> Term:
        """A reading involves the pose of its own step, and the one before."""
        model, named, places = self._model, self._unknowns.named(values), self._unknowns.places
        read = [np.nan_to_num(each[self._lead :]) for each in self._sensors.values()]
        pose, velocity, timestep = path[self._steps + 1], passage.velocity[self._steps], model.mj.opt.timestep
        shape, dofs, joints = (len(pose), len(self._noise)), model.dof_index, np.arange(len(model.dof_index))
        by_path, by_value = np.zeros((*shape, 2, model.mj.nv)), np.zeros((*shape, len(values)))
        position, speed, gain = pose[:, model.qpos_index], velocity[:, dofs], 1 + named[STRETCH]
        misses = [encoded(model, named, position) - read[0], gain * speed - read[1]]
        by_path[:, joints, 1, dofs], by_value[:, joints, places["encoder_offset"]] = gain, 1
        by_path[:, len(joints) + joints, 1, dofs] = gain / timestep
        by_path[:, len(joints) + joints, 0, dofs] = -gain / timestep
        by_value[:, joints, places[STRETCH]] = position - model.home[model.qpos_index]
        by_value[:, len(joints) + joints, places[STRETCH]] = speed
        if self._imu:
            to_sensor, to_gyro = (each.inv().as_matrix() for each in self._mountings)
            expected = attitude(pose) * self._mountings[0] * Rotation.from_rotvec(named[TILT])
            misses.append((self._seen()[self._lead :].inv() * expected).as_rotvec())
            misses.append(velocity[:, 3:6] @ to_gyro.T + named[GYRO_BIAS] - read[3])
            by_path[:, -6:-3, 1, 3:6], by_path[:, -3:, 1, 3:6] = to_sensor, to_gyro / timestep
            by_path[:, -3:, 0, 3:6] = -to_gyro @ passage.carry[self._steps, 3:6, 3:6] / timestep
            by_value[:, range(-6, 0), places[TILT] + places[GYRO_BIAS]] = 1
        term = Term(
            model.scene.substeps, by_path.reshape(*shape, -1), by_value, np.concatenate(misses, axis=1)
        )
        return term.times(self._came[self._lead :, None] / self._noise)

    def _seen(self) -> Rotation:
        return Rotation.from_quat(self._sensors[self._imu[0]], scalar_first=True)
