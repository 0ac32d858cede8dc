"""The state that each window starts from, and how far the readings leave it in doubt."""

import mujoco
import numpy as np
from scipy.spatial.transform import Rotation
from scipy.special import softmax

from hil.data.windows import Windows
from hil.stats import Values
from sim_train.physics.model import Model, floor_pairs

# Standard deviations of what no sensor reads.
_HEIGHT, _BASE_SPEED = 0.003, 0.15  # m, m/s
_HIDDEN_POSITION, _HIDDEN_SPEED = 0.005, 0.05  # of a joint that is left alone
_STANCE_HEIGHT = 0.002  # m; a shape this much higher than another is 1/e as likely to bear the robot
_SMALLEST_NOISE = 1e-4, 2e-3  # of a position and of a velocity


def base_imu(model: Model) -> tuple[str, str] | None:
    """The orientation sensor and the gyro on a floating base."""
    on_base = {
        each.kind: name
        for name, each in model.scene.robot.sensors.items()
        if model.floating and model.mj.body_weldid[model.mj.site(each.site).bodyid[0]] == 1
    }
    return (on_base["orientation"], on_base["gyro"]) if {"orientation", "gyro"} <= set(on_base) else None


def mounting_of(model: Model, sensor: str) -> Rotation:
    """On a floating base."""
    data = mujoco.MjData(model.mj)
    data.qpos[3:7] = 1, 0, 0, 0
    mujoco.mj_kinematics(model.mj, data)
    return Rotation.from_matrix(data.site(model.scene.robot.sensors[sensor].site).xmat.reshape(3, 3))


def reading_noise(model: Model, level: float) -> dict[str, Values]:
    """Standard deviations, by sensor and axis."""
    robot = model.scene.robot
    joints = robot.joints.values()
    position = [np.hypot(level * each.noise, each.resolution / 12**0.5) for each in joints]
    noise = {name: np.full(3, level * each.noise) for name, each in robot.sensors.items()}
    noise["joint_vel"] = np.array([level * each.velocity_noise for each in joints])
    return {name: each.clip(min=_SMALLEST_NOISE[1]) for name, each in noise.items()} | {
        "joint_pos": np.maximum(position, _SMALLEST_NOISE[0])
    }


class States:
    """Calling it gives `qpos` and `qvel`. A shift is in standard deviations, one for each of `doubts`."""

    def __init__(self, model: Model, windows: Windows, noise: dict[str, Values]) -> None:
        self._model, self._imu, mj = model, base_imu(model), model.mj
        self._qpos = np.tile(model.home, (len(windows), 1))
        self._qvel = np.zeros((len(windows), mj.nv))
        self._qpos[:, model.qpos_index] = windows.start("joint_pos")
        self._qvel[:, model.dof_index] = windows.start("joint_vel")
        spread = np.repeat([[_HIDDEN_POSITION], [_HIDDEN_SPEED]], mj.nv, axis=1)
        spread[:, model.dof_index] = noise["joint_pos"], noise["joint_vel"]
        if self._imu:
            orientation, gyro = self._imu
            self._seen = Rotation.from_quat(windows.start(orientation), scalar_first=True)
            self._mounting = mounting_of(model, orientation)
            self._qvel[:, 3:6] = mounting_of(model, gyro).apply(windows.start(gyro))
            # Where it stands on a level floor, and its heading, change nothing.
            spread[0, :6] = 0, 0, _HEIGHT, *noise[orientation][:2], 0
            spread[1, :6] = *[_BASE_SPEED] * 3, *noise[gyro]
        self._places = np.flatnonzero(spread)
        self.doubts: Values = spread.flat[self._places]
        spread[:, model.dof_index] = 0
        self.unmeasured = np.flatnonzero(spread.flat[self._places]).tolist()

    def stand(self, offset: Values, bias: Values) -> None:
        """Put a floating base where its lowest shapes touch the floor, and stand still on it."""
        mj, pairs = self._model.mj, floor_pairs(self._model.mj)
        if not (self._imu and pairs):
            return
        data, ends, jacobian = mujoco.MjData(mj), np.zeros(6), np.zeros((3, mj.nv))
        self._qvel[:, :3] = 0
        for row, (qpos, qvel) in enumerate(
            zip(*self(offset, bias, np.zeros((1, len(self.doubts)))), strict=True)
        ):
            data.qpos = qpos
            mujoco.mj_kinematics(mj, data)
            mujoco.mj_comPos(mj, data)
            gaps, slips = [], []
            for floor, solid in pairs:
                gaps.append(mujoco.mj_geomDistance(mj, data, floor, solid, 1e3, ends))
                mujoco.mj_jac(mj, data, jacobian, None, ends[3:], mj.geom_bodyid[solid])
                slips.append(jacobian @ qvel)
            self._qpos[row, 2] -= min(gaps)
            self._qvel[row, :3] = -softmax(-np.divide(gaps, _STANCE_HEIGHT)) @ slips

    def __call__(self, offset: Values, bias: Values, shifts: Values) -> tuple[Values, Values]:
        """`offset` is the encoders', and `bias` the orientation sensor's."""
        change = np.zeros((len(self._qvel), 2, self._qvel.shape[1]))
        change.reshape(len(change), -1)[:, self._places] = shifts * self.doubts
        qpos, moved = self._qpos.copy(), change[:, 0]
        qpos[:, self._model.qpos_index] -= offset
        if self._imu:
            turn = Rotation.from_rotvec(moved[:, 3:6]) * self._seen * Rotation.from_rotvec(-bias)
            qpos[:, 3:7] = (turn * self._mounting.inv()).as_quat(scalar_first=True)
            qpos[:, :3] += moved[:, :3]
            qpos[:, 7:] += moved[:, 6:]
        else:
            qpos += moved
        return qpos, self._qvel + change[:, 1]
