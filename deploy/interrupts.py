"""Ctrl-C and SIGTERM, put off until the control loop is between two ticks."""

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

    can_handle = threading.current_thread() is threading.main_thread()
    numbers = (signal.SIGINT, signal.SIGTERM) if can_handle else ()
    previous = {number: signal.signal(number, note) for number in numbers}
    try:
        yield check
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
    check()
