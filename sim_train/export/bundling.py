"""From a run to a checked bundle."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

from deploy.bundle import (
    MONITOR,
    POLICY,
    REFERENCE,
    Bundle,
    Description,
    pack_arrays,
    read_bundle,
    write_bundle,
)
from deploy.parity import Check, holds, skipped
from deploy.verify import verify
from firmware_bridge.files import refuse_existing
from sim_train.baseline import BASELINE, simulate_baseline
from sim_train.evaluate import evaluate
from sim_train.export.graphs import policy_widths, to_onnx
from sim_train.export.reference import reference_samples
from sim_train.progress import Progress, silent
from sim_train.run import Run, versions
from sim_train.scene import SCENE
from sim_train.seeds import stream
from sim_train.starts import draw_script
from sim_train.subject import SCORER, SCORING, Subject

SCRIPT_EPISODES = 10
_CLOSED_LOOP_EPISODES = 128
_CLOSED_LOOP_TOLERANCE = 0.03  # rounding grows in an unstable loop, so episodes agree only on average


def export(run_path: Path, out: Path, *, overwrite: bool = False, progress: Progress = silent) -> list[Check]:
    """The checks run on a saved file. If one fails, `out` is not written."""
    refuse_existing(out, overwrite)
    run = Run(run_path)
    progress("Tracing the graphs", None, "")
    bundle, trained = _assemble(run)
    with TemporaryDirectory() as folder:
        write_bundle(bundle, Path(folder, out.name))
        saved = read_bundle(Path(folder, out.name))

    progress("Checking parity", None, "")
    checks, exported = verify(saved, "cpu"), Subject.of_bundle(saved)
    checks += [*_pruning_checks(run)]
    if all(check.status != "fail" for check in checks):
        checks.append(_closed_loop(trained, exported, stream(run.record.seed, "export")))
    if all(check.status != "fail" for check in checks):
        progress("Simulating the baseline", None, "")
        baseline = simulate_baseline(exported, saved.script.episodes)
        write_bundle(replace(saved, files={**saved.files, BASELINE: baseline.pack()}), out)
    return checks


def _assemble(run: Run) -> tuple[Bundle, Subject]:
    agent, seed = run.agent(), run.record.seed
    monitor, subject = run.monitor(agent), Subject.of_agent(agent)
    description = Description(
        task=run.setup.name,
        contract=subject.contract,
        monitor=monitor.contract(run.setup.train, agent.scene.episode_steps),
        script=draw_script(agent.scene, SCRIPT_EPISODES, stream(seed, "script")),
        provenance={
            "seed": seed,
            "trained_with": run.record.versions,
            "exported_with": versions(),
            "actor_layers": agent.policy.network.hidden,
            "monitor_layers": monitor.critic.network.hidden,
            "pruning": run.record.pruning,
        },
    )
    files = {
        POLICY: to_onnx(agent.policy, policy_widths(subject.contract)),
        MONITOR: to_onnx(monitor, monitor.widths),
        SCORER: to_onnx(agent.scorer, agent.scorer.widths),
        SCORING: subject.scoring.model_dump_json().encode(),
        SCENE: agent.scene.model_dump_json().encode(),
        REFERENCE: pack_arrays(reference_samples(subject, monitor, stream(seed, "reference"))),
    }
    return Bundle(description, files), subject


def _closed_loop(trained: Subject, exported: Subject, seed: int) -> Check:
    ours, theirs = (
        evaluate(replace(each, monitor=None), _CLOSED_LOOP_EPISODES, seed) for each in (trained, exported)
    )
    # Against the terms' sizes, since rewards and costs may sum to nearly nothing.
    size = sum(map(abs, ours.reward_terms.values()))
    return holds(
        "closed-loop results equal torch's",
        abs(ours.mean_return - theirs.mean_return) <= _CLOSED_LOOP_TOLERANCE * size,
        f"return {theirs.mean_return:.1f} against {ours.mean_return:.1f}, success {theirs.success_rate:.0%} "
        f"against {ours.success_rate:.0%}, on the same {ours.episodes} episodes",
    )


def _pruning_checks(run: Run) -> Iterator[Check]:
    if pruning := run.record.pruning:
        yield skipped(
            "policy equals the unpruned one",
            f"pruned on purpose, and accepted in closed loop: return ratio {pruning['return_ratio']:.3f}, "
            f"RMS action error {pruning['action_error']:.3f}",
        )
