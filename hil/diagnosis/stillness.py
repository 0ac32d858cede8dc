"""What a joint that holds still cannot show. Its motion is mostly noise, and bends to suit any model."""

from collections.abc import Sequence
from itertools import compress

import numpy as np

from deploy.engine import Floats
from deploy.recording import RecordedEpisode
from hil.data.windows import Windows, spread_evenly
from hil.fitting.states import reading_noise
from hil.stats import Values
from sim_train.physics.model import Model

_FAINT, _BRISK = 3.0, 8.0  # times the noise
_MOST_STILL = 10  # windows


def mostly_moving(windows: Windows, model: Model, noise_level: float, most: int) -> Windows:
    """Up to `most`, evenly spread. Still ones would soon know no more, and each adds the same bias."""
    speed = np.sqrt(np.square(windows.sensors["joint_vel"][:, windows.lead :]).mean(1))
    moving = (speed > _BRISK * reading_noise(model, noise_level)["joint_vel"]).any(1)
    still = spread_evenly(np.flatnonzero(~moving).tolist(), _MOST_STILL)
    return windows.some(spread_evenly(sorted(np.flatnonzero(moving).tolist() + still), most))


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
