"""Writing comparisons as a page."""

from collections.abc import Mapping
from pathlib import Path

from firmware_bridge.files import write_atomically
from hil.comparison import Comparison
from hil.ranking import FALSE_ALARMS
from hil.report.plots import SIMULATED, plot
from hil.statistics import Statistic
from sim_train.pages import COLOURS, templates


def write_report(comparisons: Mapping[str, Comparison], path: Path) -> None:
    """One rig, or up to four by name that ran the same episodes and so share their plots."""
    judged = {name: each for name, each in comparisons.items() if each.findings}
    first = next(iter(judged.values()), None)
    plots = (
        {
            name: plot([each.findings[name] for each in judged.values()], first.curve_seconds)
            for name in first.findings
        }
        if first
        else {}
    )
    environment = templates("hil.report")
    environment.filters["figure"] = figure
    page = environment.get_template("page.html").render(
        comparisons=comparisons,
        judged=judged,
        first=first,
        plots=plots,
        colours=dict(zip(judged, COLOURS, strict=False)),
        simulated_colour=SIMULATED,
        false_alarms=FALSE_ALARMS,
    )
    write_atomically(path, page.encode())


def figure(value: float, statistic: Statistic) -> str:
    if statistic.share:
        return f"{value:.0%}"
    return (f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.3g}") + f" {statistic.unit}".rstrip()
