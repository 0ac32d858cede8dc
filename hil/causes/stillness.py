"""What a joint that holds still cannot show. Its motion is mostly noise, and bends to suit any model."""

from collections.abc import Sequence
from itertools import compress

import numpy as np

from deploy.engine import Floats
from deploy.recording import RecordedEpisode
from hil.fitting.states import reading_noise
from hil.ranking import Values
from sim_train.physics.model import Model

_FAINT = 3.0  # times the noise


def hidden_by_stillness(
    model: Model, episodes: Sequence[RecordedEpisode], noise_level: float
) -> set[tuple[str, str]]:
    """Kinds of fault, with their joints: a still joint's lag, and its strength too if it bears no load."""
    robot, noise = model.scene.robot, reading_noise(model, noise_level)
    speed = _root_mean_square([each.sensors["joint_vel"] for each in episodes])
    still = set(compress(robot.joints, speed < _FAINT * noise["joint_vel"]))
    hidden = {("motor_lag", name) for name in still}
    if torques := [each.torque for each in episodes if each.torque is not None]:
        kp, kd = np.array([(robot.actuators[name].kp, robot.actuators[name].kd) for name in robot.actuated]).T
        jitter = np.hypot(kp * noise["joint_pos"][model.actuated], kd * noise["joint_vel"][model.actuated])
        unloaded = compress(robot.actuated, _root_mean_square(torques) < _FAINT * jitter)
        hidden |= {("motor_strength", name) for name in still.intersection(unloaded)}
    return hidden


def _root_mean_square(tables: Sequence[Floats]) -> Values:
    return np.sqrt(np.square(np.concatenate(tables), dtype=float).mean(0))
