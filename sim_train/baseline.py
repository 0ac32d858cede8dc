"""The simulated baseline: many robots, one draw of the uncertainty each, all on the same episodes."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from deploy.bundle import pack_arrays
from deploy.contract import ScriptedEpisode
from deploy.engine import Floats
from sim_train.env import Env, Starts
from sim_train.losses import measure, watching
from sim_train.plant import Plant
from sim_train.seeds import stream
from sim_train.starts import ScriptedStarts
from sim_train.subject import Subject
from sim_train.trace import join, run_episodes

ROBOTS = 200
_EPISODES_AT_ONCE = 5


@dataclass(frozen=True)
class Baseline:
    values: dict[str, Floats]  # (robots, episodes)
    curves: dict[str, Floats]  # (robots, episodes, points)
    advantage_scale: tuple[float, float]
    span: int  # the steps that the curves cover

    @property
    def robots(self) -> int:
        return len(self.values["return"])

    def of_episodes(self, chosen: Sequence[int]) -> "Baseline":
        values, curves = (
            {name: each[:, chosen] for name, each in part.items()} for part in (self.values, self.curves)
        )
        return Baseline(values, curves, self.advantage_scale, self.span)

    def beside(self, other: "Baseline") -> "Baseline":
        """The same robots, on both sets of episodes."""
        values, curves = (
            {name: np.concatenate([each, theirs[name]], axis=1) for name, each in ours.items()}
            for ours, theirs in ((self.values, other.values), (self.curves, other.curves))
        )
        return Baseline(values, curves, self.advantage_scale, self.span)

    def arrays(self) -> dict[str, Floats]:
        arrays = {f"value/{name}": each for name, each in self.values.items()}
        arrays |= {f"curve/{name}": _coarse(each) for name, each in self.curves.items()}
        return arrays | {"advantage_scale": np.array(self.advantage_scale), "span": np.array(self.span)}

    def pack(self) -> bytes:
        return pack_arrays(self.arrays())

    @staticmethod
    def of_arrays(arrays: Mapping[str, Floats]) -> "Baseline":
        values, curves = (
            {name.removeprefix(prefix): each for name, each in arrays.items() if name.startswith(prefix)}
            for prefix in ("value/", "curve/")
        )
        mean, std = arrays["advantage_scale"].tolist()
        return Baseline(values, curves, (mean, std), int(arrays["span"]))


def stack_episodes(arrays: Sequence[Floats], ticks: int) -> Tensor:
    """(ticks, episodes, width). A short episode repeats its last row, so that the inputs stay valid."""
    return torch.from_numpy(
        np.stack([each[np.arange(ticks).clip(max=len(each) - 1)] for each in arrays], axis=1)
    )


def _coarse(curves: Floats) -> Floats:
    """Curves are only plotted, and with 7 bits of mantissa they compress to a third."""
    return torch.tensor(curves).bfloat16().float().numpy()


def draw_robots(plant: Plant, robots: int) -> None:
    """Fill the plant with copies of the population's first `robots`, which are the same at every call."""
    plant.parameters.draw(plant.everyone, torch.Generator().manual_seed(stream(0, "baseline robots")))
    plant.parameters.values.copy_(plant.parameters.values[:robots].repeat(plant.count // robots, 1))


def simulate_baseline(
    subject: Subject,
    episodes: Sequence[ScriptedEpisode],
    *,
    explore: bool = False,
    steering: Sequence[Floats] | None = None,
    robots: int = ROBOTS,
    make_env: Callable[[Plant, Starts], Env] = lambda plant, starts: Env(plant, None, starts, redraw=False),
    like: Baseline | None = None,
) -> Baseline:
    """The same arguments always give the same baseline. Like a rig, it knows only what the monitor says.

    `steering` holds each episode's goal at every reading, where that changes. `like` is a baseline whose
    scales of time and advantage this one must share.
    """
    (monitor, monitor_contract), contract = subject.monitoring(), subject.contract
    scene, traces = subject.scene.for_rig(), []
    span = like.span if like else max(episode.steps for episode in episodes)
    for first in range(0, len(episodes), _EPISODES_AT_ONCE):
        some = episodes[first : first + _EPISODES_AT_ONCE]
        plant = Plant(scene, "mujoco", robots * len(some), stream(first, "baseline noise"))
        draw_robots(plant, robots)
        env = make_env(plant, ScriptedStarts(scene, [each for each in some for _ in range(robots)]))
        if steering:
            env.steering = stack_episodes(steering[first : first + len(some)], span + 1).repeat_interleave(
                robots, dim=1
            )
        traces.append(run_episodes(env, subject.policy, contract, watching(monitor), explore=explore))
    measures = measure(join(traces), contract, monitor_contract, span, like.advantage_scale if like else None)
    values, curves = (
        {
            name: each.reshape(len(episodes), robots, *each.shape[1:]).swapaxes(0, 1)
            for name, each in part.items()
        }
        for part in (measures.values, measures.curves)
    )
    return Baseline(values, curves, measures.advantage_scale, span)
