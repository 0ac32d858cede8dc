"""Independent random streams from one seed, so that no result is scored on the episodes that tuned it."""

import zlib
from collections.abc import Iterator
from contextlib import contextmanager

import torch


def stream(seed: int, purpose: str) -> int:
    return zlib.crc32(f"{seed}/{purpose}".encode())


def new_generator(seed: int) -> torch.Generator:
    """For tensors on torch's default device."""
    device = torch.get_default_device()
    return torch.Generator(device if device.type == "cuda" else "cpu").manual_seed(seed)


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Seed the layers that are built inside, and leave the caller's global generator as it was."""
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(seed)
        yield
