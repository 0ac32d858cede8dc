"""The report's plots, as SVG."""

import warnings
from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, MaxNLocator, NullFormatter

from hil.comparison import Finding
from sim_train.pages import COLOURS, picture

SIMULATED = "#9aa7b8"


def plot(findings: Sequence[Finding], seconds: float) -> str:
    """One statistic of several rigs that share a baseline, as a data URI."""

    def draw(figure: Figure) -> None:
        over_time = findings[0].rig_curve is not None
        axes = figure.subplots(1, 1 + over_time, squeeze=False, width_ratios=(2, 3)[: 1 + over_time])[0]
        _among_robots(axes[0], findings)
        if over_time:
            _through_the_episode(axes[1], findings, seconds)

    return picture(draw)


def _among_robots(axes: Axes, findings: Sequence[Finding]) -> None:
    statistic, simulated = findings[0].statistic, findings[0].simulated
    everything = statistic.scaled(np.append(simulated, [finding.rig for finding in findings]))
    edges = np.histogram_bin_edges(everything[np.isfinite(everything)], 30)
    axes.stairs(
        np.histogram(statistic.scaled(simulated), edges)[0],
        statistic.unscaled(edges),
        fill=True,
        color=SIMULATED,
    )
    for finding, colour in zip(findings, COLOURS, strict=False):
        axes.axvline(finding.rig, color=colour, linewidth=2)
    axes.set(xlabel=statistic.unit or "whole episodes", ylabel="simulated robots")
    axes.yaxis.set_major_locator(MaxNLocator(3, integer=True))
    _scale(axes, "x", statistic.ratio)


def _through_the_episode(axes: Axes, findings: Sequence[Finding], seconds: float) -> None:
    curves = np.asarray(findings[0].simulated_curves)
    time = (np.arange(curves.shape[1]) + 0.5) * seconds / curves.shape[1]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", RuntimeWarning)  # NaN leaves a gap where every episode had ended
        low, median, high = np.nanquantile(curves, (0.025, 0.5, 0.975), axis=0)
    axes.fill_between(time, low, high, color=SIMULATED, alpha=0.45, linewidth=0)
    axes.plot(time, median, color="#5d6b7e", linewidth=1)
    for finding, colour in zip(findings, COLOURS, strict=False):
        axes.plot(time, np.asarray(finding.rig_curve), color=colour, linewidth=1.8)
    axes.set(xlabel="time in the episode (s)", ylabel="per step", xlim=(0, seconds))
    _scale(axes, "y", findings[0].statistic.ratio)


def _scale(axes: Axes, which: str, logarithmic: bool) -> None:
    axis = axes.xaxis if which == "x" else axes.yaxis
    low, high = axis.get_data_interval()
    if logarithmic and low > 0 and high > 20 * low:
        axes.set(**{f"{which}scale": "log"})
        axis.set_major_locator(LogLocator(numticks=4))
        axis.set_minor_formatter(NullFormatter())
    else:
        axis.set_major_locator(MaxNLocator(3))
    axis.set_major_formatter("{x:.3g}")
