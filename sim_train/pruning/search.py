"""Pruning a run: try a small size, and back off until the results hold."""

from dataclasses import asdict, dataclass
from pathlib import Path

from firmware_bridge.errors import CheckFailed, InputError
from sim_train.evaluate import Evaluation, evaluate
from sim_train.monitor import Monitor, fit_monitor
from sim_train.networks import load_weights
from sim_train.progress import Progress, silent
from sim_train.pruning.latency import tick_seconds
from sim_train.pruning.recovery import VALUE_LOSS_SLACK, Recovered, Recovery, widths
from sim_train.run import Run, refuse_existing_run, versions
from sim_train.seeds import stream
from sim_train.subject import Subject

ACCEPTANCE_EPISODES = 512
MAX_RETURN_LOSS = 0.02
MAX_SUCCESS_LOSS = 0.02
_BACK_OFF = 1.4


@dataclass(frozen=True)
class Pruning:
    """Ratios are pruned over original. Size and latency count the actor and the monitor."""

    size_ratio: float
    latency_ratio: float
    return_ratio: float
    success_rate: float
    original_success_rate: float
    value_loss_ratio: float
    action_error: float
    actor_layers: list[int]
    tick_us: float
    original_tick_us: float
    rejected: list[str]
    note: str


def prune(
    run_path: Path, out: Path, *, keep: float = 0.4, overwrite: bool = False, progress: Progress = silent
) -> Pruning:
    """`keep` is the share of each hidden layer to try first. The original run is only read."""
    if not 0 < keep < 1:
        raise InputError(f"keep is the share of the units that stay, above 0 and below 1, not {keep:g}.")
    run = Run(run_path)
    if out.resolve() == run_path.resolve():
        raise InputError(f"Pruning into {out} would destroy the original. Choose another folder.")
    refuse_existing_run(out, overwrite)
    progress("Measuring the original", None, "")
    original, seed = run.agent(), stream(run.record.seed, "prune")
    original_monitor, recovery = run.monitor(original), Recovery(original, seed)
    before = evaluate(Subject.of_agent(original), ACCEPTANCE_EPISODES, stream(seed, "accept"))

    rejected: list[str] = []
    critic_keep = keep**0.5  # the training critic never runs on the robot, so it is cut less
    while True:
        layers = widths(original.policy.network, keep)
        progress("Pruning", None, f"actor {_named(original.policy.network.hidden)} to {_named(layers)}")
        candidate = recovery.shrink(keep, critic_keep)
        after = evaluate(Subject.of_agent(candidate.agent), ACCEPTANCE_EPISODES, stream(seed, "accept"))
        if not (objection := _objection(before, after, candidate)):
            break
        rejected.append(f"{_named(layers)}: {objection}")
        keep, critic_keep = keep * _BACK_OFF, min(1.0, critic_keep * _BACK_OFF)
        if keep >= 1:
            tried = "\n  ".join(rejected)
            raise CheckFailed(f"No smaller network kept the results, so keep using {run_path}.\n  {tried}")

    progress("Pruning the monitor", None, "")
    agent, settings = candidate.agent, run.setup.train
    monitor = Monitor(agent.measured_scorer, agent.policy.contract(), settings.monitor, seed)
    load_weights(monitor, original_monitor.state_dict(), run_path)
    fit_monitor(monitor, Subject.of_agent(agent), settings, seed, widths(monitor.critic.network, keep))
    tick, original_tick = tick_seconds([(agent, monitor), (original, original_monitor)])
    sizes = [
        a.policy.network.size + m.critic.network.size
        for a, m in ((agent, monitor), (original, original_monitor))
    ]
    busy = original_tick / agent.scene.robot.period
    summary = Pruning(
        size_ratio=sizes[0] / sizes[1],
        latency_ratio=tick / original_tick,
        return_ratio=_return_ratio(before, after),
        success_rate=after.success_rate,
        original_success_rate=before.success_rate,
        value_loss_ratio=candidate.value_loss_ratio,
        action_error=candidate.action_error,
        actor_layers=agent.policy.network.hidden,
        tick_us=tick * 1e6,
        original_tick_us=original_tick * 1e6,
        rejected=rejected,
        note=f"Before pruning, inference took {busy:.2%} of the control period on this machine"
        + (", so it was never the bottleneck." if busy < 0.05 else "."),
    )
    record = run.record.model_copy(update={"versions": versions(), "pruning": asdict(summary)})
    pruned = Run.create(out, record, overwrite)
    pruned.save("best", agent.state_dict(), {})
    pruned.save_monitor(monitor, agent)
    return summary


def _objection(before: Evaluation, after: Evaluation, candidate: Recovered) -> str | None:
    """Only closed-loop episodes with pushes accept a network, on seeds that nothing was tuned on."""
    if after.success_rate < before.success_rate - MAX_SUCCESS_LOSS:
        return f"success fell from {before.success_rate:.1%} to {after.success_rate:.1%}"
    if _return_ratio(before, after) < 1 - MAX_RETURN_LOSS:
        return f"the return fell from {before.mean_return:.1f} to {after.mean_return:.1f}"
    if candidate.value_loss_ratio > VALUE_LOSS_SLACK:
        return f"the value loss stayed at {candidate.value_loss_ratio:.0%} of the original's"
    return None


def _return_ratio(before: Evaluation, after: Evaluation) -> float:
    """Below 1 is worse, for a negative return too."""
    return 1 + (after.mean_return - before.mean_return) / max(abs(before.mean_return), 1e-9)


def _named(layers: list[int]) -> str:
    return "-".join(map(str, layers))
