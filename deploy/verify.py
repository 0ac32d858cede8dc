"""Replaying a bundle's reference samples, which torch computed, on this machine's engine."""

import math
from collections.abc import Iterator, Mapping

import numpy as np

from deploy.bundle import REFERENCE, Bundle
from deploy.contract import Contract
from deploy.engine import Engine, Floats, open_engine
from deploy.parity import ROUNDING, Check, equal, holds

SAMPLE_SETS = ("recorded", "extreme")
SANE_STD = (1e-4, 10.0)  # of the exploration noise, in the network's units


def verify(bundle: Bundle, engine: str = "auto") -> list[Check]:
    policy, monitor = open_engine(bundle.policy_graph, engine), open_engine(bundle.monitor_graph, engine)
    return [
        holds("the engine loads both graphs", True, policy.description),
        *check_engines(bundle, policy, monitor),
    ]


def check_engines(bundle: Bundle, policy: Engine, monitor: Engine) -> list[Check]:
    """Reference arrays are named SET/GRAPH/in/NAME and SET/GRAPH/out/NAME.

    Each sample holds its own state, and `next_state` is compared too, so every step of a sequence is
    checked while rounding has no chance to compound.
    """
    arrays = bundle.arrays(REFERENCE)
    checks: list[Check] = []
    results = {}
    for graph, engine in (("policy", policy), ("monitor", monitor)):
        for group in SAMPLE_SETS:
            name = f"{graph} equals torch on {group} inputs"
            inputs, expected = (_under(arrays, f"{group}/{graph}/{side}/") for side in ("in", "out"))
            if misfit := _misfit(engine, inputs, expected):
                return [*checks, holds(name, False, misfit)]
            outputs = _replay(engine, inputs)
            checks.append(equal(name, outputs, expected))
            results[group, graph] = inputs | outputs

    def pooled(graph: str) -> dict[str, Floats]:
        sets = [results[group, graph] for group in SAMPLE_SETS]
        return {name: np.concatenate([each[name] for each in sets]) for name in sets[0]}

    return [*checks, *_range_checks(bundle.contract, pooled("policy"), pooled("monitor"))]


def _under(arrays: Mapping[str, Floats], prefix: str) -> dict[str, Floats]:
    return {name.removeprefix(prefix): values for name, values in arrays.items() if name.startswith(prefix)}


def _misfit(engine: Engine, inputs: Mapping[str, Floats], expected: Mapping[str, Floats]) -> str | None:
    for buffers, samples in ((engine.inputs, inputs), (engine.outputs, expected)):
        for name, buffer in buffers.items():
            if name not in samples or samples[name].shape[1:] != buffer.shape[1:]:
                return f"the graph's {name}, of width {buffer.shape[1]}, is not in the reference samples"
    return None


def _replay(engine: Engine, inputs: Mapping[str, Floats]) -> dict[str, Floats]:
    count = len(next(iter(inputs.values())))
    outputs = {
        name: np.empty((count, buffer.shape[1]), np.float32) for name, buffer in engine.outputs.items()
    }
    for row in range(count):
        for name, buffer in engine.inputs.items():
            buffer[0] = inputs[name][row]
        engine.run()
        for name, buffer in engine.outputs.items():
            outputs[name][row] = buffer[0]
    return outputs


def _range_checks(
    contract: Contract, policy: Mapping[str, Floats], monitor: Mapping[str, Floats]
) -> Iterator[Check]:
    broken = [name for name, values in (*policy.items(), *monitor.items()) if not np.isfinite(values).all()]
    yield holds(
        "outputs are finite", not broken, f"not finite: {', '.join(broken)}" if broken else "on every sample"
    )

    low, high = np.array([channel.limits for channel in contract.actions.values()], np.float32).T
    outside = int(((policy["command"] < low) | (policy["command"] > high)).sum())
    yield holds("commands are within limits", not outside, f"{outside} of {policy['command'].size} outside")
    yield _decoding_check(contract, policy)

    std = np.array([channel.std for channel in contract.actions.values()])
    peak = float(-np.log(std * math.sqrt(math.tau)).sum())
    yield holds(
        "log-probability and entropy are sane",
        SANE_STD[0] <= std.min() and std.max() <= SANE_STD[1],
        f"at the mean {peak:.2f}, entropy {len(std) / 2 - peak:.2f}, from a standard deviation of "
        f"{std.min():.3g} to {std.max():.3g} (sane: {SANE_STD[0]:g} to {SANE_STD[1]:g})",
    )
    disordered = int((np.diff(monitor["value"]) < 0).any(1).sum())
    yield holds(
        "low <= value <= high", not disordered, f"{disordered} of {len(monitor['value'])} out of order"
    )


def _decoding_check(contract: Contract, policy: Mapping[str, Floats]) -> Check:
    """The contract is generated, so it is held against what the graph does."""
    name = "the contract describes the graph's commands"
    for column, (joint, channel) in enumerate(contract.actions.items()):
        action = policy["action"][:, column] + channel.std * policy["noise"][:, column]
        clipped, command = np.clip(action, -channel.clip, channel.clip), policy["command"][:, column]
        described = np.clip(channel.offset + channel.scale * clipped, *channel.limits)
        if not np.allclose(command, described, rtol=ROUNDING, atol=ROUNDING * (1 + abs(channel.scale))):
            free = (command > command.min()) & (command < command.max())
            scale, offset = np.polyfit(clipped[free], command[free], 1) if free.sum() > 1 else (math.nan,) * 2
            return holds(
                name,
                False,
                f"{joint}: the contract has scale {channel.scale:.4g} and offset {channel.offset:.4g}, "
                f"and the graph acts as scale {scale:.4g} and offset {round(offset, 4) + 0:.4g}",
            )
    return holds(name, True, "clip, scale, offset and limits of every joint")
