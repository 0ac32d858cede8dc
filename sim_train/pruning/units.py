"""Removing whole hidden units, so that the matrices shrink. Zeroed weights would buy no speed."""

import torch
from torch import Tensor, nn

from sim_train.networks import Mlp
from sim_train.threads import torch_threads

_RIDGE = 1e-6
_CUT_SAMPLES = 20_000


def capped(network: Mlp, cap: int) -> list[int]:
    """Equal layers do the most with their weights, so the widest lose most."""
    return [min(width, cap) for width in network.hidden]


@torch.no_grad()
def cut(network: Mlp, cap: int, inputs: Tensor) -> None:
    """Keep in each layer the `cap` units that best explain what the next layer receives on `inputs`.

    The next layer is refitted by least squares, which hands a removed unit's work to those that resemble it.
    """
    layers, widths = network.linears, capped(network, cap)
    original = kept = network.normaliser(inputs[:: max(1, len(inputs) // _CUT_SAMPLES)])
    weight, bias = layers[0].weight, layers[0].bias
    smaller = []
    for layer, following, width in zip(layers[:-1], layers[1:], widths, strict=True):
        original = network.activate(layer(original))
        wanted = following(original).double()
        units = network.activate(kept @ weight.T + bias)
        centred = (units - units.mean(0)).double()
        covariance, cross = (
            centred.T @ centred / len(units),
            centred.T @ (wanted - wanted.mean(0)) / len(units),
        )
        chosen = _choose(covariance, cross, width)
        smaller.append(_linear(weight[chosen], bias[chosen]))
        kept = units[:, chosen]
        solution = torch.linalg.solve(
            covariance[chosen][:, chosen] + _RIDGE * torch.eye(width), cross[chosen]
        )
        weight, bias = solution.T.float(), (wanted.mean(0) - kept.mean(0).double() @ solution).float()
    network.layers = nn.ModuleList([*smaller, _linear(weight, bias)])


def _choose(covariance: Tensor, cross: Tensor, count: int) -> list[int]:
    """Forward selection: take the unit that explains most, and remove its part from the others."""
    chosen: list[int] = []
    for _ in range(count):
        variance = covariance.diagonal().clamp(min=0) + _RIDGE
        gain = cross.square().sum(1) / variance
        gain[chosen] = -1
        best = int(gain.argmax())
        share = covariance[:, best, None] / variance[best]
        covariance, cross = covariance - share * covariance[best], cross - share * cross[best]
        chosen.append(best)
    return sorted(chosen)


def _linear(weight: Tensor, bias: Tensor) -> nn.Linear:
    layer = nn.Linear(weight.shape[1], weight.shape[0], device="meta")
    layer.weight, layer.bias = nn.Parameter(weight.contiguous().clone()), nn.Parameter(bias.clone())
    return layer


@torch_threads()
def distil(student: Mlp, inputs: Tensor, targets: Tensor, updates: int, generator: torch.Generator) -> None:
    optimiser = torch.optim.Adam(student.parameters(), 3e-3, fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 3e-3, total_steps=updates, pct_start=0.1)
    for batch in torch.randint(len(inputs), (updates, 512), generator=generator):
        optimiser.zero_grad()
        nn.functional.smooth_l1_loss(student(inputs[batch]), targets[batch], beta=0.1).backward()
        optimiser.step()
        schedule.step()
