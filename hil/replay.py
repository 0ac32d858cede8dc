"""Passing recorded episodes through the bundle's graphs, as the simulated ones were."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from deploy.contract import Contract
from deploy.engine import Floats
from deploy.recording import RecordedEpisode
from sim_train.graph import Graph
from sim_train.losses import watching
from sim_train.policy import log_probability
from sim_train.trace import Trace


def replay(
    episodes: Sequence[RecordedEpisode],
    lengths: Sequence[int],
    contract: Contract,
    policy: Graph,
    monitor: Graph,
) -> Trace:
    """The first `lengths` steps of each. The features are rebuilt from the raw readings."""
    ticks = max(lengths) + 1
    offset, std = torch.tensor([(each.offset, each.std) for each in contract.actions.values()]).T
    signals = {name: _stack([each.sensors[name] for each in episodes], ticks) for name in episodes[0].sensors}
    signals["goal"] = _stack([each.goal for each in episodes], ticks)
    signals["noise"] = _stack([each.noise for each in episodes], ticks)
    commands = torch.cat(
        [offset.expand(2, len(episodes), -1), _stack([each.command for each in episodes], ticks)]
    )
    signals["previous_command"], signals["command"] = commands[:-2], commands[1:-1]
    signals["time"] = (torch.arange(ticks) * contract.robot.period)[:, None, None].expand(
        -1, len(episodes), 1
    )

    watch, state = watching(monitor), torch.zeros(len(episodes), contract.state_size)
    rows: dict[str, Tensor] = {}
    for tick in range(ticks):
        inputs = {name: values[tick] for name, values in signals.items()} | {"state": state}
        outputs = policy(inputs)
        state = outputs["next_state"]
        for name, value in (watch(outputs | inputs) | {"action": outputs["action"]}).items():
            if name not in rows:
                rows[name] = torch.zeros(ticks, *value.shape)
            rows[name][tick] = value

    sampled = _stack([each.action for each in episodes], ticks) + std * signals["noise"]
    recomputed = log_probability((sampled - rows.pop("action")) / std, std.log())
    rows["log_ratio"] = recomputed[..., None] - _stack([each.log_prob[:, None] for each in episodes], ticks)
    fell = [
        each.end in ("terminated", "limit") and length == len(each.command)
        for each, length in zip(episodes, lengths, strict=True)
    ]
    return Trace(rows, torch.tensor(lengths), torch.tensor(fell))


def _stack(arrays: Sequence[Floats], ticks: int) -> Tensor:
    """(ticks, episodes, width). A short episode repeats its last row, so that the inputs stay valid."""
    return torch.from_numpy(
        np.stack([each[np.arange(ticks).clip(max=len(each) - 1)] for each in arrays], axis=1)
    )
