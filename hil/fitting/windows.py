"""Short stretches of recorded episodes. A long replay of an unstable robot diverges whatever the model."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from deploy.recording import RecordedEpisode
from firmware_bridge.spec import RobotSpec
from hil.ranking import Values

_SETTLING_TICKS = 3  # before a window, for the motors' lag to forget how it was started
_ON_TIME = 0.25  # of a period


@dataclass(frozen=True)
class Windows:
    """Each has `lead` ticks that only tell what the motors were doing, and then those that are replayed."""

    sensors: dict[str, Values]  # (windows, lead + ticks + 1, width)
    command: Values  # (windows, lead + ticks, motors)
    delay: Values  # (windows,), s
    lead: int
    tick: list[int]  # of its episode, at which the replay starts

    def __len__(self) -> int:
        return len(self.command)

    @property
    def ticks(self) -> int:
        return self.command.shape[1] - self.lead

    def first(self, count: int) -> "Windows":
        sensors = {name: each[:count] for name, each in self.sensors.items()}
        return Windows(sensors, self.command[:count], self.delay[:count], self.lead, self.tick[:count])

    def start(self, name: str) -> Values:
        return self.sensors[name][:, self.lead]


def late_steps(episode: RecordedEpisode, robot: RobotSpec) -> NDArray[np.bool_]:
    """Those that did not last one period, as when a tick was lost."""
    return np.abs(np.diff(episode.device_time) * robot.rate - 1) > _ON_TIME


def cut(episodes: Sequence[RecordedEpisode], robot: RobotSpec, seconds: float, most: int) -> Windows | None:
    """Evenly spread ones, without overlap and without a lost tick. None if there is no such stretch."""
    ticks = max(2, round(seconds * robot.rate))
    timed = np.concatenate([[], *(episode.delay for episode in episodes)])
    delay = float(np.nanmedian(timed)) if np.isfinite(timed).any() else sum(robot.uncertainty.delay) / 2
    lead, places = int(np.ceil(delay * robot.rate)) + _SETTLING_TICKS, []
    for index, episode in enumerate(episodes):
        late = late_steps(episode, robot)
        tick = lead
        while tick + ticks <= len(episode.command):
            usable = not late[tick - lead : tick + ticks].any()
            places += [(index, tick)] * usable
            tick += ticks if usable else 1
    if not places:
        return None
    places = [places[k] for k in np.linspace(0, len(places) - 1, min(most, len(places))).round().astype(int)]
    spans = [(episodes[index], slice(tick - lead, tick + ticks + 1)) for index, tick in places]
    delays = np.median([episode.delay[rows] for episode, rows in spans], axis=1)
    return Windows(
        {
            name: np.array([each.sensors[name][rows] for each, rows in spans], float)
            for name in robot.sensor_widths
        },
        np.array([episode.command[rows.start : rows.stop - 1] for episode, rows in spans], float),
        np.nan_to_num(delays, nan=delay),
        lead,
        [tick for _, tick in places],
    )
