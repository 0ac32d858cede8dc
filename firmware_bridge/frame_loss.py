"""How many of the device's frames a link lost."""

from collections.abc import Mapping
from dataclasses import dataclass

SMALLEST_LOSS = 0.01  # the share of the frames that is worth naming


@dataclass(frozen=True)
class FrameLoss:
    lost: int
    sent: int

    @staticmethod
    def of(counters: Mapping[str, int]) -> "FrameLoss":
        lost = counters.get("lost", 0)
        return FrameLoss(lost, lost + counters.get("states", 0))

    def __str__(self) -> str:
        return f"{self.lost:,} of the device's {self.sent:,} frames never arrived whole"
