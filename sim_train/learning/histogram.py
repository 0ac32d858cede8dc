"""The histogram of normalised advantages, as a run's log keeps it."""

import numpy as np
import torch
from torch import Tensor

BINS, REACH = 24, 3.0  # standard deviations to each side; the outer bins hold all that lies beyond
EDGES = np.linspace(-REACH, REACH, BINS + 1)


def histogram(advantage: Tensor) -> Tensor:
    """The share in each bin."""
    bins = ((advantage.nan_to_num() + REACH) * (BINS / (2 * REACH))).clamp(0, BINS - 1).long()
    return torch.zeros(BINS).index_add_(0, bins, torch.ones_like(advantage)) / len(advantage)
