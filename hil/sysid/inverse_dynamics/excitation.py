"""Which motors a motion excites too poorly for a fit to say anything of them."""

import numpy as np

from hil.stats import ABOVE_NOISE, Values
from hil.sysid.core.parameters import ParameterSet
from hil.sysid.inverse_dynamics.joint_forces import Joints, position_noise
from hil.sysid.inverse_dynamics.trajectory import Trajectory
from sim_train.sim.actuator import motors_of


def poorly_excited(parameters: ParameterSet, trajectory: Trajectory, noise_level: float) -> set[str]:
    """Return the joints whose motor torque hardly varies more than encoder noise would make it.

    That torque is computed from the readings. A lag or a low gain would quiet its noise and so lower the
    residual, and the fit would report a false fault. A wrist that only holds its pose is like this.

    `noise_level` is how many times as noisy the encoders were as the robot file declares.
    """
    model = parameters.model
    forces = Joints(model, trajectory)(parameters.by_kind(parameters.nominal))
    torque = forces.motor[:, model.actuated]
    torque_noise = noise_level * _torque_noise(parameters, trajectory)
    is_mostly_noise = torque.std(0) < ABOVE_NOISE * torque_noise
    return {model.scene.robot.actuated[column] for column in np.flatnonzero(is_mostly_noise)}


def _torque_noise(parameters: ParameterSet, trajectory: Trajectory) -> Values:
    """Return the standard deviation that white encoder noise gives each PD loop's mean torque.

    Under a Hann window of T s and n readings, it is noise sqrt((3 kp^2 + (2 pi kd / T)^2) / (2 n)).
    """
    model = parameters.model
    motors = motors_of(model.scene.robot, parameters.by_kind(parameters.nominal), np.array)
    window = 2 * trajectory.grid.hop
    readings = window / float(np.median(np.diff(trajectory.command_time)))
    by_damping = (motors.kd + motors.back_emf) * 2 * np.pi / window
    gain = np.sqrt((3 * motors.kp**2 + by_damping**2) / (2 * readings))
    return position_noise(model)[model.actuated] * gain
