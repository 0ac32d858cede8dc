"""Windows whose readings fall on physics steps. They span a lost tick, where a path needs no reading."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from deploy.recording import RecordedEpisode
from firmware_bridge.spec import RobotSpec
from hil.data.windows import Windows, cut

_LONGEST_STEP = 3  # periods, from one reading to the next
_JITTER = 0.02  # of a period
_MOST = 100
_ENOUGH = 0.8  # of the time that any length of window would cover


def even_windows(
    episodes: Sequence[RecordedEpisode], robot: RobotSpec, lengths: Sequence[float], seconds: float
) -> Windows | None:
    """Of the first length that leaves out little, up to `seconds` in all. A lost `joint_pos` is NaN."""
    filled = [_filled(each, robot) for each in episodes]
    cuts = (cut(filled, robot, each, min(max(1, round(seconds / each)), _MOST)) for each in lengths)
    found = [each for each in cuts if each]
    most = max((len(each) * each.ticks for each in found), default=0)
    windows = next((each for each in found if len(each) * each.ticks >= _ENOUGH * most), None)
    return windows if windows and np.abs(np.diff(windows.time) * robot.rate - 1).max() < _JITTER else None


def _filled(episode: RecordedEpisode, robot: RobotSpec) -> RecordedEpisode:
    """The firmware holds its command through a lost tick."""
    periods = np.r_[np.diff(episode.device_time) * robot.rate, 1].round().astype(int)
    periods[(periods < 1) | (periods > _LONGEST_STEP)] = 1
    if (periods == 1).all():
        return episode
    rows = np.repeat(np.arange(len(periods)), periods)
    since = np.arange(len(rows)) - (np.cumsum(periods) - periods)[rows]
    sensors = {name: each[rows] for name, each in episode.sensors.items()}
    sensors["joint_pos"][since > 0] = np.nan
    time = episode.device_time[rows] + since * robot.period
    return replace(
        episode,
        sensors=sensors,
        command=episode.command[rows[:-1]],
        device_time=time,
        delay=episode.delay[rows],
    )
