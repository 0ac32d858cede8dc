"""train, eval and prune."""

import os
from ctypes.util import find_library
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from driftgate.options import Json, Overwrite, Physics, RunFolder, Seed, Settings
from driftgate.terminal import command, table


def train(
    task: Annotated[
        str, Argument(metavar="TASK", help="A built-in task, or a task file.", show_default=False)
    ],
    out: Annotated[Path, Option(metavar="RUN", help="The folder to write.", show_default=False)],
    seed: Seed = 0,
    device: Annotated[
        str, Option(metavar="cpu|cuda", help="MuJoCo on the CPU, or MuJoCo Warp on a GPU.")
    ] = "cpu",
    resume: Annotated[bool, Option("--resume", help="Carry on from the run's last checkpoint.")] = False,
    settings: Settings = None,
    overwrite: Overwrite = False,
    as_json: Json = False,
) -> None:
    """Train a policy with PPO.

    Example: `driftgate train cartpole --out runs/cartpole`
    """
    with command(
        as_json, f"Interrupted. Any checkpoint in {out} is kept: add --resume to carry on."
    ) as terminal:
        from sim_train.task_file import load_task
        from sim_train.training import train

        setup = load_task(task, settings or (), gpu=device.startswith("cuda"))
        result = train(
            setup,
            out,
            seed=seed,
            device=device,
            resume=resume,
            overwrite=overwrite,
            progress=terminal.progress,
        )
        if result is None:  # under torchrun, only the first rank reports
            return
        speed = f"{result.steps:,} steps in {result.seconds:.0f} s ({result.steps_per_second:,.0f} a second)"
        outcome = f"Success {result.success_rate:.1%}, mean return {result.mean_return:.1f}."
        terminal.finish(asdict(result), [f"Trained {speed} into {out}.", outcome])


def evaluate(
    policy: Annotated[
        Path, Argument(metavar="RUN|BUNDLE", help="A run, or a .dgate file.", show_default=False)
    ],
    physics: Physics = "mujoco",
    episodes: Annotated[int, Option(min=1, max=100_000, metavar="N", help="Each has its own robot.")] = 100,
    seed: Seed = 0,
    video: Annotated[
        Path | None, Option(metavar="FILE", help="Also write an episode as .mp4 or .gif.")
    ] = None,
    view: Annotated[
        bool, Option("--view", help="First play episodes in a window, until it is closed.")
    ] = False,
    overwrite: Overwrite = False,
    as_json: Json = False,
) -> None:
    """Measure a policy's results on randomly drawn robots, with pushes.

    Example: `driftgate eval runs/cartpole --physics pybullet`
    """
    with command(as_json) as terminal:
        if video:
            _choose_renderer()
        from deploy.bundle import read_bundle
        from sim_train import watch
        from sim_train.evaluate import evaluate
        from sim_train.run import Run
        from sim_train.subject import Subject

        if video:
            watch.check_video_path(video, overwrite)
        subject = Run(policy).subject() if policy.is_dir() else Subject.of_bundle(read_bundle(policy))
        if view:
            watch.view(subject, episodes, seed=seed, physics=physics)
        if video:
            terminal.progress("Drawing", None, str(video))
            watch.write_video(subject, video, seed=seed, physics=physics, overwrite=overwrite)
        terminal.progress("Evaluating", None, f"{episodes} episodes")
        result = evaluate(subject, episodes, seed, physics)
        rows = [
            ("success", f"{result.success_rate:.1%} of {episodes} episodes, simulated in {result.physics}"),
            ("mean return", f"{result.mean_return:.1f}"),
            *((name, f"{value:.3g} {result.units[name]}") for name, value in result.metrics.items()),
            (
                "coverage",
                f"{result.coverage:.1%} of returns, by an interval {result.interval_width:.3g} wide",
            ),
        ]
        terminal.finish(asdict(result), table(rows))


def prune(
    run: RunFolder,
    out: Annotated[Path, Option(metavar="RUN2", help="The folder to write.", show_default=False)],
    keep: Annotated[
        float, Option(metavar="SHARE", help="The share of each layer's units to try first.")
    ] = 0.4,
    overwrite: Overwrite = False,
    as_json: Json = False,
) -> None:
    """Remove whole units, distil, fine-tune, and back off until the results hold.

    Example: `driftgate prune runs/cartpole --out runs/small`
    """
    with command(as_json) as terminal:
        from sim_train.pruning.search import prune

        result = prune(run, out, keep=keep, overwrite=overwrite, progress=terminal.progress)
        rows = [
            *(("rejected", attempt) for attempt in result.rejected),
            ("actor", "-".join(map(str, result.actor_layers)) + f", in {out}"),
            ("size", f"{result.size_ratio:.1%} of the original (actor and monitor)"),
            (
                "latency",
                f"{result.latency_ratio:.1%} ({result.tick_us:.1f} against {result.original_tick_us:.1f} us)",
            ),
            ("return", f"{result.return_ratio:.1%}"),
            ("success", f"{result.success_rate:.1%} against {result.original_success_rate:.1%}"),
        ]
        terminal.finish(asdict(result), [*table(rows), result.note])


def _choose_renderer() -> None:
    """MuJoCo picks its OpenGL backend when it is imported, and its default needs a display."""
    if not (os.environ.get("DISPLAY") or os.environ.get("WAYLAND_DISPLAY")):
        for backend, library in (("osmesa", "OSMesa"), ("egl", "EGL")):
            if find_library(library):
                os.environ.setdefault("MUJOCO_GL", backend)
