"""`new task`: a task file that trains as it stands."""

import os
from pathlib import Path
from typing import Any

import numpy as np
import torch
from scipy import ndimage

from firmware_bridge.errors import InputError, unknown
from firmware_bridge.files import refuse_existing, write_atomically
from firmware_bridge.toml_text import assignments, comment
from sim_train.agent import Agent
from sim_train.robot_file import Robot, load_robot
from sim_train.spec_file import BUILT_IN
from sim_train.task_file import TASK_FORMAT, TaskFile, setup_of

# What each is for, and its settings that most users change.
KINDS = {
    "balance": (
        "Stay upright on wheels, with pushes.",
        {"episode": "s", "push": "m/s, the largest", "fall_angle": "rad"},
    ),
    "reach": (
        "Bring the tool to a random target, and hold it there.",
        {
            "centre": "m, of the targets: this is the largest box that the tool reaches all of",
            "spread": "m, to each side",
            "tolerance": "m",
            "hold": "s",
            "episode": "s",
        },
    ),
    "velocity": (
        "Walk at a commanded velocity, with pushes.",
        {
            "forward": "m/s, the largest command",
            "sideways": "m/s",
            "turning": "rad/s",
            "gait": "Hz",
            "step_height": "m",
            "push": "m/s, the largest",
        },
    ),
}
_POSES, _CELLS = 200_000, 32
_SWING, _CLEAR_OF_STOPS = 1.2, 0.05  # rad from home, and a share of the range


def new_task(kind: str, robot: str | Path, out: Path, *, overwrite: bool = False) -> None:
    if kind not in KINDS:
        raise InputError(unknown("task", kind, KINDS))
    opened = load_robot(robot)
    if out.resolve() in map(Path.resolve, opened.files):
        raise InputError(f"Writing {out} would replace the robot. Choose another --out.")
    built_in = opened.files[0].parent == BUILT_IN
    reference = (
        opened.files[0].stem if built_in else os.path.relpath(opened.files[0].resolve(), out.resolve().parent)
    )
    file = TaskFile(robot=reference, task=kind)
    setup = setup_of(file, opened, out)
    task = setup.build_task()
    if kind == "reach":
        setup = setup_of(file.model_copy(update={"settings": _reachable_box(opened, task)}), opened, out)
    Agent(setup)  # which tries every term
    refuse_existing(out, overwrite)

    purpose, units = KINDS[kind]
    settings = zip(assignments({name: setup.settings[name] for name in units}), units.values(), strict=True)
    weights = {name: each.weight for name, each in task.rewards().items()}
    lines = [
        *comment(f"{purpose} Try it with: driftgate demo --task {out.name}"),
        *assignments({"format": TASK_FORMAT, "robot": reference, "task": kind}),
        *("", "[settings]", *(f"{line}    # {unit}" for line, unit in settings)),
        *("", "[weights]", *assignments(weights)),
        *("", "[train]", f"steps = {setup.train.steps:_}", ""),
    ]
    write_atomically(out, "\n".join(lines).encode())


def _reachable_box(robot: Robot, task: Any) -> dict[str, list[float]]:
    """Grown from the deepest point of the tool's workspace, above the height of the base."""
    spans = []
    for name, joint in robot.spec.joints.items():
        low, high = joint.range or (joint.home - 2 * _SWING, joint.home + 2 * _SWING)
        clear, swing = _CLEAR_OF_STOPS * (high - low), _SWING * (name in robot.spec.actuators)
        spans.append(np.clip([joint.home - swing, joint.home + swing], low + clear, high - clear))
    least, most = np.transpose(spans)
    poses = np.random.default_rng(0).uniform(least, most, (_POSES, len(spans)))
    points = task.tool().position(torch.tensor(poses).float())[:, 0].numpy()
    above = points[points[:, 2] > 0.02]
    points = above if len(above) > len(points) / 4 else points
    corner, cell = points.min(0), max(float(np.ptp(points, axis=0).max()) / _CELLS, 1e-4)
    reached = np.zeros((_CELLS + 3,) * 3, bool)
    reached[tuple(((points - corner) / cell).astype(int).T + 1)] = True

    depth = ndimage.distance_transform_cdt(reached, "chessboard")
    box = np.tile(np.unravel_index(depth.argmax(), depth.shape), (2, 1))  # its first and last cells
    for _ in range(_CELLS):
        for side, axis in np.ndindex(2, 3):
            wider = box.copy()
            wider[side, axis] += 2 * side - 1
            if reached[tuple(map(slice, wider[0], wider[1] + 1))].all():
                box = wider
    low, high = corner + (box - 0.5) * cell  # the middles of the outer cells, which are reached only in part
    return {"centre": ((low + high) / 2).round(3).tolist(), "spread": ((high - low) / 2).round(3).tolist()}
