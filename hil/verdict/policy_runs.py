"""The verdict: a pure function of a bundle and recordings. It never learns which fault was injected."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from deploy.bundle import Bundle
from hil.data.evidence import Evidence, gather, gather_approved
from hil.diagnosis.cause import UNEXPLAINED, Cause
from hil.diagnosis.diagnosis import Diagnosis, diagnose
from hil.verdict.confirm import confirm
from hil.verdict.population import baseline_for
from hil.verdict.recompute import recompute
from hil.verdict.result import Comparison
from hil.verdict.statistics import statistics_of
from hil.verdict.vs_approved import Sample, find_changes
from hil.verdict.vs_training import rank_among
from sim_train.baseline import Baseline
from sim_train.losses import Measures, measure
from sim_train.physics.model import Model, floor_pairs
from sim_train.progress import Progress, silent
from sim_train.subject import Subject

MIN_EPISODES = 2  # a pass needs this many whole episodes' worth of steps; drift can show in fewer
_FEWER_SUCCESSES = 0.15  # than the simulated robots' median, for a regression
_NO_CAUSE = Cause(UNEXPLAINED, evidence="The link, the sensors and the fitted dynamics show nothing amiss.")


def compare(
    bundle: Bundle, recordings: Sequence[Path], progress: Progress = silent, *, baseline: Sequence[Path] = ()
) -> Comparison:
    """Is this robot one that training covered? Or, given approved recordings, has it changed since?"""
    evidence, task = gather(bundle, recordings), bundle.description.task
    approved = gather_approved(bundle, baseline) if baseline else None
    if evidence.rig_fault:
        return replace(Comparison.of_rig_fault(task, evidence.rig_fault), realness=evidence.realness)
    unjudged = Comparison("inconclusive", "", task, evidence.realness, evidence.notes)
    if not (evidence.episodes or evidence.stillborn):
        return _too_little(unjudged, _seconds_short(bundle, evidence), "There is no episode to judge.")

    subject = Subject.of_bundle(bundle)
    progress("Replaying the recording", None, "")
    diagnosis = _diagnose(subject, evidence)
    judged = replace(
        unjudged,
        diagnosis=diagnosis,
        causes=_mismatch(evidence) + diagnosis.causes(),
        notes=evidence.notes + diagnosis.notes,
    )
    if not evidence.episodes:
        summary = (
            "The robot read outside its limits, so the firmware stopped every episode before its first step."
        )
        judged = replace(judged, covered=False, regression=True, success_rate=0.0)
        return _drift(judged, summary)

    simulated, fresh = baseline_for(bundle, subject, evidence, progress)
    if fresh:
        judged.notes.append(
            f"The bundle's baseline lacks {fresh} of these episodes, so one was simulated for these."
        )
    if left_out := bundle.monitor.left_out:
        judged.notes.append(
            f"The robot cannot measure these, so both sides leave them out: {', '.join(left_out)}."
        )
    progress("Judging", None, "")
    rig = _measure(subject, evidence, simulated)
    judged = _against_training(judged, subject, evidence, rig, simulated)
    if approved:
        progress("Replaying the approved run", None, "")
        judged = _against_approved(judged, subject, (evidence, approved), rig, simulated)
    short = max(_seconds_short(bundle, each) for each in (evidence, approved or evidence))
    if judged.verdict == "pass" and short:
        which = " of both runs" if approved else ""
        return _too_little(judged, short, f"No drift shows yet, but there is too little{which} to pass on.")
    return judged


def _against_training(
    judged: Comparison, subject: Subject, evidence: Evidence, rig: Measures, simulated: Baseline
) -> Comparison:
    touches = bool(floor_pairs(Model(subject.scene).mj))
    findings, ranking = rank_among(statistics_of(subject.monitoring()[1]), rig, simulated, touches=touches)
    ended = [*rig.values["success"][evidence.whole].tolist(), *[0.0] * len(evidence.stillborn)]
    success, (low, typical, _) = findings["success"], findings["success"].band
    judged = replace(
        judged,
        covered=not (ranking.outside.any() or judged.causes or evidence.stopped),
        episodes=len(evidence.episodes) + len(evidence.stillborn),
        success_rate=sum(ended) / len(ended) if ended else None,
        findings=findings,
        causes=confirm(judged.causes, subject, evidence, findings, rig, simulated),
        score=ranking.score,
        threshold=ranking.threshold,
        baseline_robots=simulated.robots,
        curve_seconds=simulated.span * evidence.robot.period,
    )
    outcome = f"{sum(ended):.0f} of {len(ended)} episodes succeeded" if ended else "no episode ran to its end"
    if judged.covered:
        summary = f"This robot behaves like the {simulated.robots} simulated ones, and {outcome}."
        return replace(judged, verdict="pass", summary=summary)
    harmed = evidence.stopped or success.rig < min(low, typical - _FEWER_SUCCESSES)
    if evidence.starved:
        summary = f"Lost frames tripped the firmware's watchdog, and until then {outcome}."
    elif ranking.outside.any():
        worst = max(findings.values(), key=lambda each: abs(each.score))
        summary = f"This robot does not behave as the simulated ones do: {worst.sentence}, and {outcome}."
    else:
        summary = (
            f"This robot is outside what training covered, though its losses are as simulated, and {outcome}."
        )
    return _drift(replace(judged, regression=harmed), summary)


def _against_approved(
    judged: Comparison, subject: Subject, runs: tuple[Evidence, Evidence], rig: Measures, simulated: Baseline
) -> Comparison:
    (evidence, approved), statistics = runs, statistics_of(subject.monitoring()[1])
    if approved.other_policy or approved.explore != evidence.explore:
        statistics = {name: each for name, each in statistics.items() if each.physical}
        judged.notes.append("The approved run had another policy or noise, so only physical results count.")
    samples = (
        Sample(measures.values, [each.script for each in run.episodes])
        for run, measures in ((evidence, rig), (approved, _measure(subject, approved, simulated)))
    )
    changes = find_changes(statistics, *samples)
    # A new policy is meant to differ, so only a change for the worse counts against it.
    counted = [each for each in changes.values() if each.worse or not approved.other_policy]
    assert judged.diagnosis
    causes = _mismatch(evidence) + judged.diagnosis.causes(_diagnose(subject, approved))
    causes = [
        replace(each, confirmed=next((old.confirmed for old in judged.causes if old.is_like(each)), None))
        for each in causes
    ]
    if not judged.covered:
        judged.notes.append(f"Against simulation it is drift. {judged.summary}")
    changed = sorted(
        (each for each in counted if each.changed), key=lambda each: (not each.harms, -abs(each.score))
    )
    stopped = evidence.starved or len(evidence.stillborn) > len(approved.stillborn)
    judged = replace(
        judged, changes=changes, causes=causes, regression=stopped or any(each.harms for each in changed)
    )
    if changed or causes or stopped:
        what = changed[0].sentence if changed else "its results are as they were"
        what = "lost frames tripped the firmware's watchdog" if evidence.starved else what
        if approved.other_policy and not causes:
            judged = replace(
                judged, causes=[Cause(UNEXPLAINED, evidence="The robot is as it was, and the policy is new.")]
            )
        return _drift(judged, f"This run differs from the approved one: {what}.")
    if unsettled := [each for each in counted if each.episodes_needed]:
        first = min(unsettled, key=lambda each: each.episodes_needed)
        seconds = max(1, first.episodes_needed - len(evidence.episodes)) * subject.scene.episode
        return _too_little(judged, seconds, f"It may have changed, or it may be chance: {first.sentence}.")
    summary = (
        "This policy does no worse than the approved one."
        if approved.other_policy
        else "This run is like the approved one."
    )
    return replace(judged, verdict="pass", summary=summary)


def _diagnose(subject: Subject, evidence: Evidence) -> Diagnosis:
    scene = subject.scene.model_copy(update={"robot": evidence.robot})
    return diagnose(scene, [*evidence.episodes, *evidence.stillborn], evidence.counters, idle=evidence.idle)


def _mismatch(evidence: Evidence) -> list[Cause]:
    texts = (f"The robot did not act as this bundle does ({each})." for each in evidence.mismatches[:1])
    return [Cause(UNEXPLAINED, evidence=text) for text in texts]


def _measure(subject: Subject, evidence: Evidence, simulated: Baseline) -> Measures:
    monitor, monitor_contract = subject.monitoring()
    trace = recompute(evidence.episodes, evidence.lengths, subject.contract, subject.policy, monitor)
    return measure(trace, subject.contract, monitor_contract, simulated.span, simulated.advantage_scale)


def _drift(judged: Comparison, summary: str) -> Comparison:
    harm = " The task has regressed." if judged.regression else " It does the task no harm yet."
    return replace(judged, verdict="drift", summary=summary + harm, causes=judged.causes or [_NO_CAUSE])


def _too_little(judged: Comparison, seconds: float, why: str) -> Comparison:
    return replace(
        judged, verdict="inconclusive", summary=f"{why} Record {seconds:.3g} s more.", seconds_needed=seconds
    )


def _seconds_short(bundle: Bundle, evidence: Evidence) -> float:
    steps = MIN_EPISODES * bundle.script.episodes[0].steps - sum(each.steps for each in evidence.scripts)
    return max(0, steps) * evidence.robot.period
