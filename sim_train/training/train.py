"""Training a task into a run."""

import json
import os
from collections.abc import Iterable
from contextlib import ExitStack
from dataclasses import asdict, dataclass
from pathlib import Path

from firmware_bridge.errors import InputError
from firmware_bridge.formats.files import as_path, write_atomically
from sim_train.agent.agent import Agent
from sim_train.agent.simulated_policy import SimulatedPolicy
from sim_train.agent.symmetry import Asymmetric, Symmetry
from sim_train.agent.task_file import TaskConfig, load_task
from sim_train.evaluation.evaluate import Evaluation, run_evaluation
from sim_train.learning.distributed import joined, will_lead
from sim_train.physics.device import Device
from sim_train.progress import WARNING, Progress, begin_stage, silent
from sim_train.runs.run import RECORD, SUMMARY, RunFolder, RunRecord, package_versions, run_files, run_output
from sim_train.seeds import stream
from sim_train.training.loop import Loop
from sim_train.training.resume import folder_to_resume, reopen
from sim_train.training.task_warnings import (
    idle_results,
    randomisation_warnings,
    refuse_idle_success,
    reward_warnings,
)
from sim_train.training.warm_start import is_symmetric, take_policy, with_warm_defaults

FINAL_EPISODES = 256  # the fewest on which the best checkpoint's results are reported


@dataclass(frozen=True)
class TrainingSummary:
    """What a training took, and how well its best checkpoint does. A run keeps this as `summary.json`."""

    steps: int  # control steps, over all robots and ranks
    seconds: float  # spent collecting and learning, without evaluations or the monitor's fit
    steps_per_second: float
    success_rate: float  # of the best checkpoint, on episodes that did not choose it
    mean_return: float
    metrics: dict[str, float]  # the task's results, in physical units
    physics: str  # the engine that it was trained in
    ranks: int  # the processes that trained it
    warnings: list[str]


class _Reporter:
    """A `Progress` that passes everything on, and keeps the warnings for the summary."""

    def __init__(self, progress: Progress) -> None:
        self._progress = progress
        self.warnings: list[str] = []

    def __call__(self, stage: str, share: float | None, detail: str) -> None:
        if stage == WARNING:
            self.warnings.append(detail)
        self._progress(stage, share, detail)

    def warn(self, texts: Iterable[str]) -> None:
        for text in texts:
            self(WARNING, None, text)


def train(
    task: str | os.PathLike[str] | TaskConfig,
    out: str | os.PathLike[str],
    *,
    seed: int = 0,
    device: str = "cpu",
    resume: bool = False,
    start_from: str | os.PathLike[str] | None = None,
    joint_map: str | os.PathLike[str] | None = None,
    overwrite: bool = False,
    progress: Progress = silent,
) -> TrainingSummary | None:
    """Train a policy for a task, and write it as a run.

    Args:
        task: The task: a built-in name such as "cartpole", a task file, or what `load_task` returned.
            A name or a file takes the task's defaults for `device`.
        out: The run's folder.
        seed: Of the initial weights, the sampled robots and the exploration.
        device: "cpu" for MuJoCo, or "cuda" or "cuda:N" for MuJoCo Warp on a GPU.
        resume: Carry on from the last checkpoint in `out`. Only the number of steps may have changed.
        start_from: The folder of a run whose policy is the starting point. It may be another robot's.
        joint_map: A TOML file that pairs the two robots' joints. By default their places in the body do.
        overwrite: Replace a run that is in `out`. It stays until the new one is whole.
        progress: Called with the stage, the share of it that is done, and a line of figures.

    Returns:
        `.success_rate`, `.steps`, `.warnings` and more. Under `torchrun`, every rank but the first gets None.

    Raises:
        InputError: The task is invalid, a robot that does nothing succeeds in it, or `out` is taken.
        CheckFailed: The simulation or an update diverged, or another rank was lost.
        KeyboardInterrupt: Ctrl-C was pressed. A checkpoint is saved first.
    """
    out = as_path(out, "the path of the folder to write")
    source = None if start_from is None else as_path(start_from, "the path of the run to start from")
    map_file = None if joint_map is None else as_path(joint_map, "the path of a joint map")
    if map_file and not source:
        raise InputError("--joint-map is for --start-from. Add that, or leave it out.")
    inputs = run_files(source) if source else []
    if will_lead():  # a refusal comes before the checks, which take time
        run_output(out, overwrite or resume, inputs).check()
    hardware = Device(device)
    if not isinstance(task, TaskConfig):
        task = load_task(task, gpu=hardware.is_cuda)
    if source:
        task = with_warm_defaults(task, source, gpu=hardware.is_cuda)

    reporter = _Reporter(progress)
    agent = Agent(task, stream(seed, "weights"))
    symmetry = _initialise_policy(agent, source, map_file, reporter)
    idle = idle_results(agent, stream(seed, "final"), begin_stage(progress, "Checking the task"))
    if not (resume and (out / RECORD).exists()):  # a run that has begun may be finished
        refuse_idle_success(agent, idle)
    record = RunRecord(seed=seed, versions=package_versions(), setup=task, behaviour=agent.behaviour())

    with ExitStack() as writing:  # holds the output open after the ranks have parted
        with joined(hardware.is_cuda) as group:
            if not group.leads:
                Loop(None, agent, seed, symmetry, hardware, group).run(silent)
                return None
            output = run_output(out, overwrite, inputs)
            stopped_in = folder_to_resume(output, record) if resume else None
            folder = writing.enter_context(output.growing(stopped_in))
            run = reopen(folder, record) if resume else RunFolder.create(folder, record)
            run.check_behaviour(agent)
            reporter.warn([*randomisation_warnings(agent), *reward_warnings(idle)])
            loop = Loop(run, agent, seed, symmetry, hardware, group)
            loop.run(reporter)
        return _finish(run, loop, group.size, idle, reporter)


def _initialise_policy(
    agent: Agent, source: Path | None, joint_map: Path | None, reporter: _Reporter
) -> Symmetry | None:
    """Give the actor its first weights. Returns the symmetry that training is to keep, if any."""
    try:
        symmetry = agent.make_symmetric()
    except Asymmetric as reason:
        symmetry = None
        reporter.warn(
            [f"Training without left-right symmetry: {reason}. Set train.symmetry=false to stop this note."]
        )
    if source:
        matches = take_policy(agent, source, joint_map)
        if matches and not joint_map:
            pairs = [f"{name} = {'-' * (match.sign < 0)}{match.joint}" for name, match in matches.items()]
            reporter.warn(
                [f"Joints were matched by their place: {', '.join(pairs)}. --joint-map changes that."]
            )
        if symmetry and not is_symmetric(agent, symmetry):
            symmetry = None
            reporter.warn([f"Training without left-right symmetry, since the policy of {source} has none."])
    return symmetry


def _finish(run: RunFolder, loop: Loop, ranks: int, idle: Evaluation, reporter: _Reporter) -> TrainingSummary:
    """Fit the best checkpoint's monitor, and write the summary. The fit's episodes serve to evaluate it."""
    best = run.agent()
    monitor, fit = run.fit_monitor(best, reporter)
    run.save_monitor(monitor, best)
    result = fit.evaluation()
    if result.episodes < FINAL_EPISODES:
        policy = SimulatedPolicy.of_agent(best)
        advance = begin_stage(reporter, "Evaluating")
        result = run_evaluation(policy, FINAL_EPISODES, stream(run.record.seed, "final"), advance=advance)
    reporter.warn(reward_warnings(idle, result))
    summary = TrainingSummary(
        steps=loop.state.steps,
        seconds=loop.state.seconds,
        steps_per_second=loop.state.steps / loop.state.seconds,
        success_rate=result.success_rate,
        mean_return=result.mean_return,
        metrics=result.metrics,
        physics=loop.learner.env.plant.physics.description,
        ranks=ranks,
        warnings=reporter.warnings,
    )
    write_atomically(run.path / SUMMARY, json.dumps(asdict(summary), indent=1).encode())
    return summary
