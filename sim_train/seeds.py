"""Independent random streams from one seed, so that no result is scored on the episodes that tuned it."""

import zlib
from collections.abc import Iterator
from contextlib import contextmanager

import torch


def stream(seed: int, purpose: str) -> int:
    return zlib.crc32(f"{seed}/{purpose}".encode())


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Seed the layers that are built inside, and leave the caller's global generator as it was."""
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(seed)
        yield
