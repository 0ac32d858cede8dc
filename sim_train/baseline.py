"""The simulated baseline: many robots, one draw of the uncertainty each, all on the same episodes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import torch

from deploy.bundle import pack_arrays
from deploy.contract import ScriptedEpisode
from deploy.engine import Floats
from sim_train.env import Env
from sim_train.losses import measure, watching
from sim_train.plant import Plant
from sim_train.seeds import stream
from sim_train.starts import ScriptedStarts
from sim_train.subject import Subject
from sim_train.trace import join, run_episodes

BASELINE = "baseline.npz"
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

    def pack(self) -> bytes:
        arrays = {f"value/{name}": each for name, each in self.values.items()}
        arrays |= {f"curve/{name}": _coarse(each) for name, each in self.curves.items()}
        return pack_arrays(
            arrays | {"advantage_scale": np.array(self.advantage_scale), "span": np.array(self.span)}
        )

    @staticmethod
    def of_arrays(arrays: Mapping[str, Floats]) -> "Baseline":
        values, curves = (
            {name.removeprefix(prefix): each for name, each in arrays.items() if name.startswith(prefix)}
            for prefix in ("value/", "curve/")
        )
        mean, std = arrays["advantage_scale"].tolist()
        return Baseline(values, curves, (mean, std), int(arrays["span"]))


def _coarse(curves: Floats) -> Floats:
    """Curves are only plotted, and with 7 bits of mantissa they compress to a third."""
    return torch.tensor(curves).bfloat16().float().numpy()


def simulate_baseline(
    subject: Subject, episodes: Sequence[ScriptedEpisode], *, explore: bool = False
) -> Baseline:
    """The same arguments always give the same baseline. Like a rig, it knows only what the monitor says."""
    (monitor, monitor_contract), contract = subject.monitoring(), subject.contract
    scene, traces = subject.scene.for_rig(), []
    for first in range(0, len(episodes), _EPISODES_AT_ONCE):
        some = episodes[first : first + _EPISODES_AT_ONCE]
        plant = Plant(scene, "mujoco", ROBOTS * len(some), stream(first, "baseline noise"))
        plant.parameters.draw(plant.everyone, torch.Generator().manual_seed(stream(0, "baseline robots")))
        plant.parameters.values.copy_(plant.parameters.values[:ROBOTS].repeat(len(some), 1))
        starts = ScriptedStarts(scene, [episode for episode in some for _ in range(ROBOTS)])
        env = Env(plant, None, starts, redraw=False)
        traces.append(run_episodes(env, subject.policy, contract, watching(monitor), explore=explore))
    span = max(episode.steps for episode in episodes)
    measures = measure(join(traces), contract, monitor_contract, span)
    values, curves = (
        {
            name: each.reshape(len(episodes), ROBOTS, *each.shape[1:]).swapaxes(0, 1)
            for name, each in part.items()
        }
        for part in (measures.values, measures.curves)
    )
    return Baseline(values, curves, measures.advantage_scale, span)
