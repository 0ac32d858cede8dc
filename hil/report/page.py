"""Writing comparisons as a page."""

from collections.abc import Mapping
from pathlib import Path

from firmware_bridge.files import write_atomically
from hil.diagnosis.dynamics import Motion
from hil.report.plots import MEASURED, SIMULATED, plot, plot_motion, plot_timing
from hil.stats import FALSE_ALARMS
from hil.verdict.margins import EPISODES, FAILING
from hil.verdict.result import Comparison
from sim_train.pages import COLOURS, templates


def write_report(comparisons: Mapping[str, Comparison], path: Path) -> None:
    """One rig, or up to four by name that ran the same episodes and so share their plots."""
    colours = dict(zip(comparisons, COLOURS, strict=False))
    judged = {name: each for name, each in comparisons.items() if each.findings}
    first = next(iter(judged.values()), None)
    plots = (
        {
            name: plot(
                {colours[rig]: each.findings[name] for rig, each in judged.items()}, first.curve_seconds
            )
            for name in first.findings
        }
        if first
        else {}
    )
    diagnoses = {name: each.diagnosis for name, each in comparisons.items() if each.diagnosis}
    page = (
        templates("hil.report")
        .get_template("page.html")
        .render(
            comparisons=comparisons,
            judged=judged,
            first=first,
            plots=plots,
            motions={
                name: _motions(comparisons[name], each.dynamics.motion, colours[name])
                for name, each in diagnoses.items()
                if each.dynamics
            },
            timings={
                name: (each.timing, plot_timing(each.timing, colours[name]))
                for name, each in diagnoses.items()
            },
            colours=colours,
            simulated_colour=SIMULATED,
            measured_colour=MEASURED,
            false_alarms=FALSE_ALARMS,
            margin_episodes=(FAILING, EPISODES),
        )
    )
    write_atomically(path, page.encode())


def _motions(comparison: Comparison, motion: Motion, colour: str) -> dict[str, str]:
    """By joint, with those that a cause names first."""
    named, joints = (
        {name for each in comparison.causes for name in (each.joint, each.other)},
        list(motion.joints),
    )
    return {
        name: plot_motion(motion, joints.index(name), colour)
        for name in sorted(joints, key=lambda name: name not in named)
    }
