"""Recorded motion on the simulator's own steps, and the windows over which its equations are averaged.

A second derivative of noisy positions is useless at one instant. Its mean under a smooth window is not, and
the equations of motion hold for such means too.

Here a reading is one row of a recording, a step is one of the physics, and a sample is one of the instants,
about 10 ms apart, at which the rigid bodies are evaluated.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray
from scipy.interpolate import CubicSpline
from scipy.spatial.transform import Slerp

from deploy.recording.reader import RecordedEpisode
from hil.data.windows import cadences_of, command_memory, timed_delay, unbroken_stretches
from hil.stats import Values
from hil.sysid.core.base_orientation import BaseImu
from hil.sysid.core.parameters import longest_delay
from sim_train.world.model import Model

WINDOW = 0.24  # s. A longer one has less noise
WINDOW_ON_LEGS = 0.12  # s. A window must fit within a leg's swing
PIECE = 1.0  # s of unbroken motion that are resampled together
LENGTH_FALLBACKS = (1.0, 0.5, 0.25)  # shares of a window or a piece to try, if the motion is brief
_SAMPLE = 0.01  # s between the instants at which the rigid bodies are evaluated
_FEWEST_READINGS = 3  # in a window


def window_of(model: Model) -> float:
    """Return the length of the Hann window for this robot, in s."""
    return WINDOW_ON_LEGS if model.floating else WINDOW


@dataclass(frozen=True)
class Grid:
    """The times within one piece. They begin one window's length before the first, so that lags settle."""

    timestep: float
    stride: int  # steps from one sample to the next
    half: int  # samples in half a window, which is also the hop between windows
    windows: int

    @staticmethod
    def of(model: Model, window: float, period: float) -> "Grid":
        """Lay out windows of about `window` s, or longer if readings come only every `period` s."""
        timestep = float(model.mj.opt.timestep)
        stride = max(1, round(_SAMPLE / timestep))
        half = max(2, round(max(window, _FEWEST_READINGS * period) / 2 / (stride * timestep)))
        return Grid(timestep, stride, half, max(2, round(PIECE / (half * stride * timestep))))

    @property
    def hop(self) -> float:
        """The time from one window to the next, which is half a window, in s."""
        return self.half * self.stride * self.timestep

    @cached_property
    def samples(self) -> NDArray[np.intp]:
        """The steps at which the rigid bodies are evaluated."""
        return self.stride * (2 * self.half + 1 + np.arange((self.windows + 1) * self.half - 1))

    @cached_property
    def time(self) -> Values:
        """The time of each step from the start of the first window, in s."""
        return np.arange(self.samples[-1] + self.stride + 1) * self.timestep - 2 * self.hop

    @cached_property
    def phase(self) -> Values:
        """(windows, samples): from -1 at a window's start to 1 at its end."""
        return (self.time[self.samples] / self.hop - 1 - np.arange(self.windows)[:, None]).clip(-1, 1)

    @cached_property
    def sample_weights(self) -> Values:
        """(windows, samples): Hann windows, each with a sum of 1."""
        return (1 + np.cos(np.pi * self.phase)) / (2 * self.half)

    @cached_property
    def step_weights(self) -> Values:
        """(windows, steps): the same windows, interpolated linearly from the samples onto every step.

        A second difference over one stride averages the acceleration with just these weights.
        """
        distance = np.abs(np.arange(len(self.time)) - self.samples[:, None]) / self.stride
        return self.sample_weights @ (1 - distance).clip(min=0) / self.stride


@dataclass(frozen=True)
class Trajectory:
    """Pieces of recorded motion, resampled on the simulator's steps.

    Arrays start (pieces, steps). Only a floating base has an attitude and an angular velocity.
    """

    grid: Grid
    position: Values
    attitude: Values | None  # quaternions
    angular_velocity: Values | None  # in the base's frame
    time: Values  # on a clock on which the pieces follow each other
    command_time: Values  # (commands + 1,), on that clock
    command: Values  # (commands, motors)
    delay: Values | None  # (pieces,), where a firmware timed it
    valid: NDArray[np.bool_]  # (pieces, windows): those that the recording covers
    episode: NDArray[np.intp]  # (pieces,)
    start: Values  # (pieces,): the time of each one's first window, on its episode's clock

    @property
    def seconds(self) -> float:
        """The length of motion that the valid windows cover."""
        return float(self.valid.sum() * self.grid.hop)

    @cached_property
    def velocity(self) -> Values:
        """The joints' velocity going into each step, as MuJoCo's Euler integrator has it."""
        return np.diff(self.position, axis=1, prepend=self.position[:, :1]) / self.grid.timestep

    @cached_property
    def piece(self) -> NDArray[np.intp]:
        """The index of the piece that each valid window lies in."""
        return np.nonzero(self.valid)[0]

    def mean_of_steps(self, values: Values) -> Values:
        """Average under each window: (pieces, steps, width) to (valid windows, width)."""
        weights = self.grid.step_weights.astype(np.result_type(values, np.float32))
        return (weights @ values)[self.valid].astype(float)

    def mean_of_samples(self, values: Values, weights: Values | None = None) -> Values:
        """Average under each window: (pieces, samples, ...) to (valid windows, ...)."""
        weights = self.grid.sample_weights if weights is None else weights
        weights = weights.astype(np.result_type(values, np.float32), copy=False)
        means = (weights @ values.reshape(*values.shape[:2], -1))[self.valid]
        return means.reshape(len(means), *values.shape[2:])

    def commands(self, delay: float, earlier: int = 0) -> Values:
        """The mean command in force during each step, and during so many `earlier` ones.

        `delay` counts only where none was timed.
        """
        return self._in_force(self.command, delay, earlier)

    def cadences(self, delay: float, earlier: int) -> Values:
        """Return the cadence of each step's command in `commands`, which a servo heeds."""
        return self._in_force(cadences_of(self.command), delay, earlier).round()

    def _in_force(self, rows: Values, delay: float, earlier: int) -> Values:
        """Average a value that each command holds over each step, by differencing its integral."""
        late = delay if self.delay is None else self.delay[:, None]
        edges = self.time[:, :1] + np.arange(-earlier, self.time.shape[1] + 1) * self.grid.timestep - late
        sums = np.cumsum(rows * np.diff(self.command_time)[:, None], axis=0)
        at_edges = [np.interp(edges, self.command_time, np.r_[0, column]) for column in sums.T]
        return np.diff(np.stack(at_edges, axis=-1), axis=1) / self.grid.timestep

    def without(self, episode: Sequence[int], first: Values, last: Values) -> "Trajectory":
        """Drop the windows whose middle lies between `first` and `last` s of each given episode."""
        middle = (self.start[:, None] + self.grid.hop * (1 + np.arange(self.grid.windows)))[..., None]
        inside = (self.episode[:, None, None] == episode) & (first <= middle) & (middle <= last)
        return replace(self, valid=self.valid & ~inside.any(-1))

    def rewired(self, encoders: Values, motors: Values) -> "Trajectory":
        """Return it with its joints' and its motors' columns multiplied by these matrices."""
        return replace(self, position=self.position @ encoders, command=self.command @ motors)


def resample(
    model: Model, episodes: Sequence[RecordedEpisode], seconds: float, window: float
) -> Trajectory | None:
    """Cut pieces from all over the episodes, up to `seconds` in all, with windows of about `window` s.

    Returns:
        None if no window fits in the episodes.
    """
    episodes = list(episodes)
    periods = [float(np.median(np.diff(episode.device_time))) for episode in episodes if episode.steps]
    if not periods:
        return None
    grid = Grid.of(model, window, max(periods))
    timed = timed_delay(episodes)
    # Until the first command has arrived, nothing says what drives the motors.
    lead_in = (longest_delay(model) if timed is None else timed) + grid.stride * grid.timestep
    cuts = _possible_cuts(episodes, grid, lead_in)
    if not cuts:
        return None
    travel = np.array([_travel(episodes[cut.episode], cut.start) for cut in cuts])
    cuts = [cuts[row] for row in _sample_by_motion(travel, max(1, round(seconds / PIECE)))]
    imu = BaseImu(model) if model.floating else None
    history = lead_in + command_memory(model.scene.robot)
    pieces = [_Piece(episodes[cut.episode], cut.rows, cut.start, grid, history, imu) for cut in cuts]
    # The offsets put the pieces one after another on a single clock.
    offsets = np.cumsum([0.0, *(np.ptp(piece.command_time) for piece in pieces[:-1])])
    offsets -= [piece.command_time[0] for piece in pieces]
    command_time = [piece.command_time[:-1] + offset for piece, offset in zip(pieces, offsets, strict=True)]
    return Trajectory(
        grid=grid,
        position=np.array([piece.position for piece in pieces]),
        attitude=_attitudes(pieces, imu) if imu else None,
        angular_velocity=_angular_velocities(pieces, imu) if imu else None,
        time=grid.time + offsets[:, None],
        command_time=np.concatenate([*command_time, pieces[-1].command_time[-1:] + offsets[-1]]),
        command=np.concatenate([piece.command for piece in pieces]),
        delay=None if timed is None else np.nan_to_num([piece.delay for piece in pieces], nan=timed),
        valid=np.array([piece.valid for piece in pieces]),
        episode=np.array([cut.episode for cut in cuts]),
        start=np.array([cut.start for cut in cuts]),
    )


@dataclass(frozen=True)
class _Cut:
    """Where a piece could be taken."""

    episode: int
    rows: slice  # the unbroken stretch of readings that holds it
    start: float  # s, on the episode's clock


def _possible_cuts(episodes: Sequence[RecordedEpisode], grid: Grid, lead_in: float) -> list[_Cut]:
    """Tile each unbroken stretch of readings with pieces, leaving out its first `lead_in` s."""
    cuts = []
    for index, episode in enumerate(episodes):
        for rows in unbroken_stretches(episode):
            first = episode.device_time[rows.start] + lead_in
            last = episode.device_time[rows.stop - 1] - 2 * grid.hop
            cuts += [_Cut(index, rows, start) for start in np.arange(first, last, grid.windows * grid.hop)]
    return cuts


def _travel(episode: RecordedEpisode, start: float) -> Values:
    """How far each joint ranges in the piece that begins then."""
    first, last = episode.device_time.searchsorted([start, start + PIECE])
    return np.ptp(episode.sensors["joint_pos"][first : last + 1], axis=0)


def _sample_by_motion(travel: Values, most: int) -> list[int]:
    """Pick up to `most` rows from all over, and more where more joints move.

    This is systematic sampling with weights. A robot at rest soon has no more to tell.
    """
    if len(travel) <= most:
        return list(range(len(travel)))
    usual = travel.mean(0).clip(min=1e-30)
    weights = (travel / (travel + usual)).mean(1) + 1 / len(travel)
    total = np.cumsum(weights)
    return np.unique(total.searchsorted((np.arange(most) + 0.5) * total[-1] / most)).tolist()


class _Piece:
    """One piece, interpolated onto the grid. Times count from `start`.

    Past the ends of its stretch it holds still. It keeps the commands of `history` s before its first step.
    """

    def __init__(
        self,
        episode: RecordedEpisode,
        rows: slice,
        start: float,
        grid: Grid,
        history: float,
        imu: BaseImu | None,
    ) -> None:
        span = start + grid.time[0] - history, start + grid.time[-1] + grid.hop
        first, last = episode.device_time[rows].searchsorted(span)
        rows = slice(rows.start + max(first - 1, 0), min(rows.start + last + 1, rows.stop))
        time = episode.device_time[rows] - start
        asked = grid.time.clip(time[0], time[-1])
        readings = episode.sensors["joint_pos"][rows]
        joints = readings.shape[1]
        if imu:
            readings = np.hstack([readings, episode.sensors[imu.gyro][rows]])
            self.orientation = episode.sensors[imu.orientation][rows]  # at each `reading_time`
        self.position, self.gyro = np.hsplit(CubicSpline(time, readings)(asked), [joints])
        self.reading_time = time
        self.step_time = asked
        self.command = episode.command[rows.start : rows.stop - 1].astype(float)
        self.command_time = time.copy()
        self.command_time[0] = min(time[0], grid.time[0] - history)
        self.command_time[-1] = max(time[-1], grid.time[-1] + grid.timestep)
        timed = episode.delay[rows][np.isfinite(episode.delay[rows])]
        self.delay = float(np.median(timed)) if len(timed) else np.nan
        self.valid = (np.arange(grid.windows) + 2) * grid.hop <= time[-1]


def _attitudes(pieces: Sequence[_Piece], imu: BaseImu) -> Values:
    """Interpolate the base's quaternions, (pieces, steps, 4). One call serves all, laid a second apart."""
    reading_times, step_times = [], []
    end = 0.0
    for piece in pieces:
        shift = end + 1 - piece.reading_time[0]
        reading_times.append(piece.reading_time + shift)
        step_times.append(piece.step_time + shift)
        end = reading_times[-1][-1]
    attitude = imu.attitude(np.concatenate([piece.orientation for piece in pieces]))
    at_steps = Slerp(np.concatenate(reading_times), attitude)(np.concatenate(step_times))
    return at_steps.as_quat(scalar_first=True).reshape(len(pieces), -1, 4)


def _angular_velocities(pieces: Sequence[_Piece], imu: BaseImu) -> Values:
    rates = imu.angular_velocity(np.concatenate([piece.gyro for piece in pieces]))
    return rates.reshape(len(pieces), -1, 3)
