"""Cutting recorded episodes into short windows, for the simulator to replay.

A replay starts from a measured state, and applies the recorded commands open loop. It has to be short:
over a long one, an unstable robot diverges from any model, however good.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray
from scipy.interpolate import CubicSpline

from deploy.recording.reader import Readings, RecordedEpisode
from firmware_bridge.robot.spec import RobotSpec
from hil.stats import Values
from sim_train.sim.actuator import cadence_of, has_inner_target

Item = TypeVar("Item")
_SETTLING_TICKS = 3  # before a replay, so that the motors' lag forgets its initial value
_SERVO_MEMORY = 1.0  # s of past commands that decide where a servo's rate-limited target is
_PERIOD_TOLERANCE = 0.25  # the share of a period by which a step may be off, and still be on time
# A step between readings is a gap, and not jitter, if it is longer than both of these.
_GAP_PERIODS = 3.5
_GAP_SECONDS = 0.02


@dataclass(frozen=True)
class Windows:
    """A batch of equally long windows of recorded motion.

    Each begins with `lead` ticks that only set the motors' state. The `tick_count` after them are replayed.

    Attributes:
        sensors: The readings by sensor, (windows, lead + ticks + 1, width).
        command: The commands that were sent, (windows, lead + ticks, motors).
        time: Each reading's time in s from the start of the replay, (windows, lead + ticks + 1).
        delay: The commands' delay in s, (windows,). NaN where no firmware timed it.
        lead: The number of ticks before the replay.
        start_ticks: For each window, the tick of its episode at which the replay starts.
        episode: For each window, the index of its episode.
        derived_velocity: Whether the velocities were computed from the positions, and not measured.
    """

    sensors: dict[str, Values]
    command: Values
    time: Values
    delay: Values
    lead: int
    start_ticks: list[int]
    episode: list[int]
    derived_velocity: bool

    def __len__(self) -> int:
        return len(self.command)

    @property
    def tick_count(self) -> int:
        """The number of ticks that are replayed in each window."""
        return self.command.shape[1] - self.lead

    @cached_property
    def position_splines(self) -> list[CubicSpline]:
        """The joints' positions in each window, as a function of its time."""
        return list(map(CubicSpline, self.time, self.sensors["joint_pos"]))

    def select(self, rows: Sequence[int]) -> "Windows":
        """Select the windows with these indices, in this order. An index may repeat."""
        rows = list(rows)
        return replace(
            self,
            sensors={name: readings[rows] for name, readings in self.sensors.items()},
            command=self.command[rows],
            time=self.time[rows],
            delay=self.delay[rows],
            start_ticks=[self.start_ticks[row] for row in rows],
            episode=[self.episode[row] for row in rows],
        )

    def start(self, name: str) -> Values:
        """Return a sensor's reading at the start of each replay, (windows, width)."""
        return self.sensors[name][:, self.lead]


def command_memory(robot: RobotSpec) -> float:
    """Return for how many seconds a command still affects the motors, beyond its delay and their lag."""
    return _SERVO_MEMORY if has_inner_target(robot) else 0.0


def cadences_of(command: Values) -> Values:
    """Give each command of (..., ticks, motors) its `actuator.cadence_of`. The first counts as repeated."""
    is_repeated = np.diff(command, axis=-2, prepend=command[..., :1, :]) == 0
    follows_a_repeat = np.roll(is_repeated, 1, axis=-2)  # what wraps round to the first changes nothing
    return cadence_of(is_repeated, follows_a_repeat).astype(float)


def irregular_steps(episode: Readings, robot: RobotSpec) -> NDArray[np.bool_]:
    """Mark each step between two readings that did not last one period, as when a tick was lost."""
    periods = np.diff(episode.device_time) * robot.rate
    return np.abs(periods - 1) > _PERIOD_TOLERANCE


def gaps(time: Values, period: float) -> NDArray[np.bool_]:
    """Mark each step between two times that is so long that the motion across it is unknown."""
    return np.diff(time) > max(_GAP_PERIODS * period, _GAP_SECONDS)


def unbroken_stretches(episode: Readings) -> list[slice]:
    """Split an episode's rows at each gap, and return the parts that have at least two rows.

    A lost tick or two is no gap: the command in force simply stays.
    """
    time = episode.device_time
    if len(time) < 2:
        return []
    after_gaps = np.flatnonzero(gaps(time, _median_period(episode))) + 1
    edges = [0, *after_gaps.tolist(), len(time)]
    return [slice(first, last) for first, last in pairwise(edges) if last - first > 1]


def timed_delay(episodes: Sequence[RecordedEpisode]) -> float | None:
    """Return the median delay from a reading to its command, in s. None if no firmware timed it."""
    delays = np.concatenate([[], *(episode.delay for episode in episodes)])
    return float(np.nanmedian(delays)) if np.isfinite(delays).any() else None


def cut_windows(
    episodes: Sequence[RecordedEpisode],
    robot: RobotSpec,
    seconds: float,
    most: int,
    *,
    longest_delay: float,
    overlap: float = 0.0,
) -> Windows | None:
    """Cut windows that are evenly spread over the episodes, and cross no gap.

    Args:
        episodes: The recorded motion.
        robot: The robot whose sensors the windows hold.
        seconds: The length of each replay, which is at least two ticks.
        most: The greatest number of windows.
        longest_delay: The delay in s that the lead must cover, where no firmware timed the real one.
        overlap: The share of a replay that the next one may cover too.

    Returns:
        The windows, or None if no stretch without a gap is long enough.
    """
    period = min((_median_period(episode) for episode in episodes if episode.steps), default=robot.period)
    median_delay = timed_delay(episodes)
    delay = longest_delay if median_delay is None else median_delay
    ticks = max(2, round(seconds / period))
    lead = int(np.ceil(delay / period)) + _SETTLING_TICKS
    starts = _replay_starts(episodes, period, lead, ticks, overlap)
    if not starts:
        return None
    starts = spread_evenly(starts, most)
    start_ticks = [tick for _, tick in starts]
    episode_indices = [index for index, _ in starts]

    # A servo's longer lead may reach back before its episode. The first row is repeated for that time.
    lead += round(command_memory(robot) / period)
    wanted_rows = np.array(start_ticks)[:, None] + np.arange(-lead, ticks + 1)
    sources = [episodes[index] for index in episode_indices]
    spans = list(zip(sources, wanted_rows.clip(min=0), strict=True))
    time = np.array([episode.device_time[rows] for episode, rows in spans])
    time = time + wanted_rows.clip(max=0) * period
    delays = np.median([episode.delay[rows] for episode, rows in spans], axis=1)
    sensors = {}
    for name in robot.sensor_widths:
        sensors[name] = np.array([episode.sensors[name][rows] for episode, rows in spans], float)
    return Windows(
        sensors=sensors,
        command=np.array([episode.command[rows[:-1]] for episode, rows in spans], float),
        time=time - time[:, lead, None],
        delay=np.nan_to_num(delays, nan=np.nan if median_delay is None else median_delay),
        lead=lead,
        start_ticks=start_ticks,
        episode=episode_indices,
        derived_velocity=any(episode.log and episode.log.derived_velocity for episode in episodes),
    )


def spread_evenly(items: Sequence[Item], most: int) -> list[Item]:
    """Pick at most `most` of the items, evenly spaced from the first to the last."""
    indices = np.linspace(0, len(items) - 1, min(most, len(items))).round().astype(int)
    return [items[index] for index in indices]


def interpolate(times: Values, series: Values, asked: Values, *, beyond: bool = False) -> Values:
    """Interpolate each window's series linearly.

    Args:
        times: The rising times of the samples, (windows or 1, samples).
        series: The values, (windows, samples, width).
        asked: The times at which values are wanted, (windows or 1, queries).
        beyond: Whether to extrapolate past the ends. Otherwise the end values are held.

    Returns:
        The values at the times `asked`, (windows, queries, width).
    """
    count = len(series)
    times = np.broadcast_to(times, (count, times.shape[1]))
    asked = np.broadcast_to(asked, (count, asked.shape[1]))
    after = np.array([known.searchsorted(wanted) for known, wanted in zip(times, asked, strict=True)])
    after = after.clip(1, times.shape[1] - 1)
    before = after - 1
    rows = np.arange(count)[:, None]
    share = (asked - times[rows, before]) / (times[rows, after] - times[rows, before])
    if not beyond:
        share = share.clip(0, 1)
    earlier = series[rows, before]
    later = series[rows, after]
    return earlier + (later - earlier) * share[..., None]


def mean_commands(times: Values, command: Values, edges: Values) -> Values:
    """Resample held commands onto steps of unit length. One that changes within a step counts for its share.

    Args:
        times: When each command begins, and the last one ends, (windows, ticks + 1).
        command: The commands, (windows, ticks, motors).
        edges: The boundaries of the steps, 1 apart in the unit of `times`, (windows, steps + 1).

    Returns:
        The mean command of each step, (windows, steps, motors).
    """
    integral = np.cumsum(command * np.diff(times)[..., None], axis=1)
    integral = np.pad(integral, ((0, 0), (1, 0), (0, 0)))  # it is zero at the first time
    return np.diff(interpolate(times, integral, edges, beyond=True), axis=1)


def _median_period(episode: Readings) -> float:
    return float(np.median(np.diff(episode.device_time)))


def _replay_starts(
    episodes: Sequence[RecordedEpisode], period: float, lead: int, ticks: int, overlap: float
) -> list[tuple[int, int]]:
    """The episode and the first tick of each replay that has no gap in it, nor in its lead."""
    stride = max(1, round(ticks * (1 - overlap)))
    starts = []
    for index, episode in enumerate(episodes):
        is_gap = gaps(episode.device_time, period)
        tick = lead
        while tick + ticks <= len(episode.command):
            if is_gap[tick - lead : tick + ticks].any():
                tick += 1
            else:
                starts.append((index, tick))
                tick += stride
    return starts
