"""What judging gives: one verdict, and the figures behind it."""

from dataclasses import dataclass, field
from typing import Any, Literal

from deploy.engine import Floats
from deploy.robot import Realness
from hil.ranking import Values
from hil.statistics import Statistic

Verdict = Literal["pass", "drift", "rig_fault", "inconclusive"]
EXIT_CODES: dict[Verdict, int] = {"pass": 0, "drift": 1, "rig_fault": 3, "inconclusive": 4}


@dataclass(frozen=True)
class Finding:
    """One statistic of the rig, against the simulated robots."""

    statistic: Statistic
    rig: float
    simulated: Values  # one a robot
    band: tuple[float, float, float]  # their 2.5th, 50th and 97.5th percentiles
    score: float
    outside: bool
    rig_curve: Floats | None = None  # over the episode
    simulated_curves: Floats | None = None  # (robots, points)


@dataclass(frozen=True)
class Cause:
    kind: str
    size: float | None = None
    joint: str | None = None
    evidence: str = ""


@dataclass(frozen=True)
class Comparison:
    verdict: Verdict
    summary: str  # one plain sentence
    task: str
    realness: list[Realness] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    episodes: int = 0
    success_rate: float | None = None  # of the episodes that ran to their end
    findings: dict[str, Finding] = field(default_factory=dict)
    causes: list[Cause] = field(default_factory=list)
    score: float | None = None
    threshold: float | None = None
    baseline_robots: int = 0
    curve_seconds: float = 0.0

    @staticmethod
    def of_rig_fault(task: str, cause: str) -> "Comparison":
        return Comparison("rig_fault", f"The rig failed, so nothing was judged. {cause}", task)

    @property
    def exit_code(self) -> int:
        return EXIT_CODES[self.verdict]

    def as_json(self) -> dict[str, Any]:
        names = (
            "verdict",
            "summary",
            "task",
            "episodes",
            "success_rate",
            "score",
            "threshold",
            "baseline_robots",
        )
        statistics = {
            name.removeprefix("result/"): {
                "rig": finding.rig,
                "simulated": dict(zip(("low", "median", "high"), finding.band, strict=True)),
                "score": finding.score,
                "outside": finding.outside,
            }
            for name, finding in self.findings.items()
        }
        return {name: getattr(self, name) for name in names} | {
            "metrics": {name: each["rig"] for name, each in statistics.items()},
            "statistics": statistics,
            "causes": [vars(cause) for cause in self.causes],
            "realness": [each.model_dump() for each in self.realness],
            "notes": self.notes,
        }
