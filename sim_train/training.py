"""Training a task into a run."""

import json
import time
from contextlib import closing
from dataclasses import asdict, dataclass
from pathlib import Path

from deploy.interrupts import deferred_interrupts
from firmware_bridge.errors import InputError
from firmware_bridge.files import write_atomically
from firmware_bridge.schema import Schema, differences, parse
from sim_train.agent import Agent
from sim_train.evaluate import evaluate
from sim_train.learning.learner import Learner
from sim_train.learning.log import Log
from sim_train.networks import load_weights
from sim_train.progress import Progress, silent
from sim_train.run import RECORD, SUMMARY, Record, Run, versions
from sim_train.seeds import stream
from sim_train.subject import Subject
from sim_train.task_file import Setup

CHECKPOINT_SECONDS = 10.0
EVALUATION_EPISODES = 128
FINAL_EPISODES = 256


@dataclass(frozen=True)
class Training:
    steps: int
    seconds: float  # collecting and learning, without evaluations or the monitor's fit
    steps_per_second: float
    success_rate: float  # of the best checkpoint, on episodes that did not choose it
    mean_return: float
    metrics: dict[str, float]


class _Place(Schema):
    """Where training stands, as a checkpoint notes it."""

    steps: int = 0
    seconds: float = 0.0
    success_rate: float = -1.0  # of the best checkpoint
    mean_return: float = 0.0


def train(
    setup: Setup,
    out: Path,
    *,
    seed: int = 0,
    resume: bool = False,
    overwrite: bool = False,
    progress: Progress = silent,
) -> Training:
    """Ctrl-C saves a checkpoint and then raises KeyboardInterrupt."""
    agent = Agent(setup, stream(seed, "weights"))
    record = Record(seed=seed, versions=versions(), setup=setup)
    run = _reopen(out, record) if resume else Run.create(out, record, overwrite)
    place = _learn(run, agent, progress)

    progress("Fitting the monitor", None, "")
    best = run.agent()
    run.save_monitor(run.monitor(best), best)
    result = evaluate(Subject.of_agent(best), FINAL_EPISODES, stream(seed, "final"))
    summary = Training(
        place.steps,
        place.seconds,
        place.steps / place.seconds,
        result.success_rate,
        result.mean_return,
        result.metrics,
    )
    write_atomically(out / SUMMARY, json.dumps(asdict(summary), indent=1).encode())
    return summary


def _learn(run: Run, agent: Agent, progress: Progress) -> _Place:
    settings, seed = agent.setup.train, run.record.seed
    tensors, notes = run.load("last") if run.has("last") else ({}, {})
    place = parse(_Place, notes, run.path)
    if tensors:
        load_weights(agent, {name: each for name, each in tensors.items() if "/" not in name}, run.path)
    learner = Learner(agent, stream(seed, f"rollouts from {place.steps}"))
    learner.restore_optimisers(tensors)

    iterations, saved_at, latest = settings.iterations, -CHECKPOINT_SECONDS, ""
    with closing(Log(run, place.steps)) as log, deferred_interrupts() as check_interrupt:
        for done in range(place.steps // settings.rollout_size + 1, iterations + 1):
            share, began = (done - 1) / iterations, time.perf_counter()
            vf_coef = settings.vf_coef + share * (settings.final_vf_coef - settings.vf_coef)
            values = learner.iterate(settings.learning_rate * (1 - 0.9 * share), vf_coef)
            seconds = place.seconds + time.perf_counter() - began
            place = place.model_copy(update={"steps": done * settings.rollout_size, "seconds": seconds})

            evaluating = (
                done * settings.evaluations // iterations > (done - 1) * settings.evaluations // iterations
            )
            if evaluating:
                result = evaluate(Subject.of_agent(agent), EVALUATION_EPISODES, stream(seed, "choose"))
                score = {"success_rate": result.success_rate, "mean_return": result.mean_return}
                values |= {f"eval/{name}": value for name, value in (score | result.metrics).items()}
                latest = f", success {result.success_rate:.0%}"
                if (result.success_rate, result.mean_return) > (place.success_rate, place.mean_return):
                    place = place.model_copy(update=score)
                    run.save("best", agent.state_dict(), place.model_dump())
            log.write(place.steps, values | {"seconds": seconds})

            due = evaluating or seconds - saved_at >= CHECKPOINT_SECONDS
            try:
                check_interrupt()
            except KeyboardInterrupt:
                due = True
                raise
            finally:
                if due:
                    run.save("last", learner.state(), place.model_dump())
                    saved_at = seconds
            speed = f"{place.steps / seconds:,.0f} steps/s, reward {values['rollout/reward']:.3f}"
            progress("Training", done / iterations, speed + latest)
    return place


def _reopen(path: Path, wanted: Record) -> Run:
    """A resumed run keeps its settings, apart from the number of steps."""
    if not (path / RECORD).exists():
        return Run.create(path, wanted)
    run = Run(path)
    if run.record.pruning:
        raise InputError(
            f"{path} is a pruned run, and cannot be resumed. Resume its original, and prune again."
        )
    stored = run.record.model_copy(update={"setup": run.setup.changed([f"steps={wanted.setup.train.steps}"])})
    then, now = (each.model_dump(mode="json", include={"seed", "setup"}) for each in (stored, wanted))
    for field, given, kept in differences(now, then):
        raise InputError(
            f"Cannot resume {path}: {field.removeprefix('setup.')} is {given!r:.80}, and was {kept!r:.80}. "
            "Give the same task, seed and --set lines, or train into a new folder."
        )
    write_atomically(path / RECORD, stored.model_dump_json(indent=1).encode())
    return Run(path)
