"""The link and its timing, which the firmware and the host measure themselves."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from deploy.preflight import DELAY_SLACK_S
from deploy.recording import RecordedEpisode
from firmware_bridge.frame_loss import SMALLEST_LOSS, FrameLoss
from firmware_bridge.spec import RobotSpec
from hil.causes.cause import Cause, Gauge, share_interval
from hil.ranking import Values


@dataclass(frozen=True)
class Timing:
    delays: Values  # s, from a reading to its command's effect, as the firmware timed each
    gaps: Values  # s, between the readings that the host answered
    period: float
    trained_delay: tuple[float, float]
    counters: Mapping[str, int]
    doubt: float | None = None  # s either way, where the delay was fitted and not timed

    @staticmethod
    def of(episodes: Sequence[RecordedEpisode], robot: RobotSpec, counters: Mapping[str, int]) -> "Timing":
        delays = np.concatenate([[], *(each.delay for each in episodes)])
        gaps = np.concatenate([[], *(np.diff(each.device_time) for each in episodes)])
        return Timing(delays[np.isfinite(delays)], gaps, robot.period, robot.uncertainty.delay, counters)

    @property
    def lost_ticks(self) -> int:
        return int((np.round(self.gaps / self.period) - 1).clip(min=0).sum())

    def gauges(self) -> Iterator[Gauge]:
        if len(self.delays):
            (least, most), nominal = self.trained_delay, sum(self.trained_delay) / 2
            low, median, high = (np.quantile(self.delays, (0.4, 0.5, 0.6)) - nominal).round(6).tolist()
            found = "The firmware timed" if self.doubt is None else "The motion fits"
            evidence = (
                f"{found} {(median + nominal) * 1e3:.0f} ms from a reading to its command, "
                f"and training covered {least * 1e3:.0f} to {most * 1e3:.0f} ms."
            )
            low, high = (low, high) if self.doubt is None else (median - self.doubt, median + self.doubt)
            reading = Cause("delay", median, evidence=evidence, low=low, high=high)
            yield Gauge(reading, (least - nominal, most - nominal), DELAY_SLACK_S)
        if (loss := FrameLoss.of(self.counters)).sent:
            reading = Cause("packet_loss", evidence=f"{loss}.", **share_interval(loss.lost, loss.sent))
            yield Gauge(reading, (0, 0), SMALLEST_LOSS)
