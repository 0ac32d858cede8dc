"""Signals, put off until the control loop is between two ticks."""

import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

PATIENCE_S = 2.0  # a further signal after this long interrupts at once, wherever the program is stuck


@contextmanager
def deferred_interrupts() -> Iterator[Callable[[], None]]:
    """Gives a function that raises KeyboardInterrupt if a signal has come, as does leaving the block.

    An exception at an arbitrary line could skip the disarm, or cut the recording's last write.
    """
    first_signal: float | None = None

    def note(*_: object) -> None:
        nonlocal first_signal
        if first_signal is None:
            first_signal = time.monotonic()
        elif time.monotonic() - first_signal > PATIENCE_S:
            raise KeyboardInterrupt

    def check() -> None:
        if first_signal is not None:
            raise KeyboardInterrupt

    with handling(note, signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        yield check
    check()


@contextmanager
def handling(handler: Callable[..., None], *numbers: signal.Signals) -> Iterator[None]:
    """Only the main thread can. Under `nohup`, a hang-up stays ignored."""
    can_handle = threading.current_thread() is threading.main_thread()
    previous = {
        number: signal.signal(number, handler)
        for number in numbers
        if can_handle and (number, signal.getsignal(number)) != (signal.SIGHUP, signal.SIG_IGN)
    }
    try:
        yield
    finally:
        for number, before in previous.items():
            signal.signal(number, before)
