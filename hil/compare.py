"""The verdict: a pure function of a bundle and recordings. It never learns which fault was injected."""

import warnings
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from deploy.bundle import Bundle
from deploy.contract import Contract
from deploy.engine import Floats
from deploy.recording import RecordedEpisode
from hil.baselines import baseline_for
from hil.comparison import Cause, Comparison, Finding
from hil.evidence import gather
from hil.ranking import Ranking, rank
from hil.replay import replay
from hil.statistics import Statistic, statistics_of
from sim_train.baseline import Baseline
from sim_train.losses import Measures, measure
from sim_train.progress import Progress, silent
from sim_train.subject import Subject

MIN_EPISODES = 2  # a pass needs this many whole episodes' worth of steps; drift can show in fewer
_SMALLEST_ADDED_DELAY = 0.005  # s
_UNEXPLAINED = Cause(
    "unexplained", evidence="The link's delay is as trained. Check the motors and the sensors."
)


def compare(bundle: Bundle, recordings: Sequence[Path], progress: Progress = silent) -> Comparison:
    """Is the recorded robot one that training covered?"""
    evidence, contract = gather(bundle, recordings), bundle.contract
    empty = Comparison("inconclusive", "", bundle.description.task, evidence.realness, evidence.notes)
    if evidence.rig_fault:
        return replace(Comparison.of_rig_fault(empty.task, evidence.rig_fault), realness=evidence.realness)
    if not evidence.episodes:
        return replace(empty, summary=f"There is no episode to judge. Record at least {MIN_EPISODES}.")

    subject = Subject.of_bundle(bundle)
    baseline, stored = baseline_for(bundle, subject, evidence.scripts, evidence.explore, progress)
    if not stored:
        evidence.notes.append(
            "The bundle's baseline is for other episodes, so a new one was simulated for these."
        )
    progress("Judging", None, "")
    trace = replay(evidence.episodes, evidence.lengths, contract, subject.policy, subject.monitoring()[0])
    rig = measure(trace, contract, bundle.monitor, baseline.span, baseline.advantage_scale)
    findings, ranking = _rank(statistics_of(bundle.monitor), rig, baseline)
    whole = rig.values["success"][evidence.whole]
    judged = replace(
        empty,
        episodes=len(evidence.episodes),
        success_rate=float(whole.astype(float).mean()) if len(whole) else None,
        findings=findings,
        score=ranking.score,
        threshold=ranking.threshold,
        baseline_robots=baseline.robots,
        curve_seconds=baseline.span * contract.robot.period,
    )

    outcome = (
        f"{whole.sum():.0f} of {len(whole)} episodes succeeded" if len(whole) else "no episode ran to its end"
    )
    late = _late_commands(evidence.episodes, contract)
    if ranking.outside.any():
        summary = f"This robot does not behave as the simulated ones do: {_worst(findings)}, and {outcome}."
        return replace(judged, verdict="drift", summary=summary, causes=[late or _UNEXPLAINED])
    if late:
        summary = (
            "This robot's commands arrive later than training covered, though its losses are as simulated."
        )
        return replace(judged, verdict="drift", summary=summary, causes=[late])
    needed = MIN_EPISODES * bundle.script.episodes[0].steps - sum(each.steps for each in evidence.scripts)
    if needed > 0:
        more = needed * contract.robot.period
        return replace(
            judged,
            summary=f"No drift shows yet, but there is too little to pass on. Record {more:.3g} s more.",
        )
    summary = (
        f"This robot behaves like the {baseline.robots} simulated ones that training covers, and {outcome}."
    )
    return replace(judged, verdict="pass", summary=summary)


def _rank(
    statistics: dict[str, Statistic], rig: Measures, baseline: Baseline
) -> tuple[dict[str, Finding], Ranking]:
    ours = {name: each.pool(rig.values[name]) for name, each in statistics.items()}
    theirs = {name: each.pool(baseline.values[name]) for name, each in statistics.items()}
    floors = {name: each.floor(float(np.median(theirs[name]))) for name, each in statistics.items()}
    floors["success"] = 0.4 / len(
        rig.values["success"]
    )  # one failure is no proof, even if the baseline has none
    ranking = rank(
        np.array([each.scaled(ours[name]) for name, each in statistics.items()]),
        np.array([each.scaled(theirs[name]) for name, each in statistics.items()]).T,
        np.array(list(floors.values())),
    )
    findings = {}
    for (name, statistic), score, outside in zip(
        statistics.items(), ranking.scores, ranking.outside, strict=True
    ):
        low, median, high = np.quantile(theirs[name], (0.025, 0.5, 0.975)).tolist()
        finding = Finding(
            statistic, float(ours[name]), theirs[name], (low, median, high), float(score), bool(outside)
        )
        if name in rig.curves:
            curves = _over_episodes(rig.curves[name]), _over_episodes(baseline.curves[name])
            finding = replace(finding, rig_curve=curves[0], simulated_curves=curves[1])
        findings[name] = finding
    return findings, ranking


def _over_episodes(curves: Floats) -> Floats:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", RuntimeWarning)  # NaN is right where every episode had ended
        return np.nanmean(curves, axis=-2)


def _worst(findings: dict[str, Finding]) -> str:
    finding = max(findings.values(), key=lambda each: abs(each.score))
    statistic, typical = finding.statistic, finding.band[1]
    name = statistic.label if statistic.label[1:2].isupper() else statistic.label.lower()
    if statistic.ratio and typical > 1e-9:
        return f"its {name} is {finding.rig / typical:,.1f} times theirs"
    if statistic.share:
        return f"its {name} is {finding.rig:.0%} against their {typical:.0%}"
    return f"its {name} is {finding.rig:.3g} {statistic.unit}".rstrip() + f" against their {typical:.3g}"


def _late_commands(episodes: Sequence[RecordedEpisode], contract: Contract) -> Cause | None:
    """The firmware times the loop itself, so a delay is named from measurement."""
    delays = np.concatenate([episode.delay for episode in episodes])
    low, high = contract.robot.uncertainty.delay
    if np.isfinite(delays).any() and (measured := float(np.nanmedian(delays))) > high + _SMALLEST_ADDED_DELAY:
        evidence = (
            f"Commands took effect {measured * 1e3:.0f} ms after their readings, and training covered "
            f"{low * 1e3:.0f} to {high * 1e3:.0f} ms. Shorten the link's delay, "
            "or widen uncertainty.delay and train again."
        )
        return Cause("delay", round(measured - (low + high) / 2, 6), evidence=evidence)
    return None
