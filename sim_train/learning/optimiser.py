"""Adam on one flat vector: one kernel a step, one message between ranks, and one place for symmetry."""

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor, nn

from sim_train.learning.team import Team
from sim_train.symmetry import Mirror


class Optimiser:
    """The parameters become views of `weights`. Nothing in `step` waits for a GPU."""

    def __init__(
        self, parameters: Sequence[nn.Parameter], max_norm: float, team: Team, mirror: Mirror | None = None
    ) -> None:
        self._parameters, self._max_norm, self._team, self._mirror = parameters, max_norm, team, mirror
        self.weights = nn.utils.parameters_to_vector(parameters).detach()
        nn.utils.vector_to_parameters(self.weights, parameters)
        self.rate = torch.zeros(())
        cuda = self.weights.is_cuda
        self._adam = torch.optim.Adam([self.weights], self.rate, eps=1e-5, fused=True, capturable=cuda)

    def step(self, loss: Tensor) -> Tensor:
        """Returns the gradient's norm before it is clipped."""
        gradient = torch.cat([each.flatten() for each in torch.autograd.grad(loss, self._parameters)])
        if self._mirror:  # symmetric weights stay so under symmetric gradients
            gradient = (gradient + self._mirror(gradient)) / 2
        gradient = self._team.mean(gradient)
        norm = gradient.norm()
        self.weights.grad = gradient * (self._max_norm / norm.clamp(min=self._max_norm))
        self._adam.step()
        return norm

    def moments(self) -> dict[str, Tensor]:
        return dict(self._adam.state[self.weights])

    def restore(self, moments: Mapping[str, Tensor]) -> None:
        self._adam.state[self.weights] = {
            name: each.to(self.weights.device) for name, each in moments.items()
        }
