"""Asking a person a question while the robot goes on being read."""

import os
import select
import sys
from collections.abc import Callable


def at_a_terminal() -> bool:
    return sys.stdin is not None and sys.stdin.isatty()


def ask(question: str, notify: Callable[[str], None], read_robot: Callable[[], object]) -> str:
    """The line that was typed. Reading on keeps a backlog from hiding the pose, or a pulled cable."""
    while _typed():  # a key pressed before the question is no answer to it
        _read_line()
    notify(question)
    while not _typed():
        read_robot()
    return _read_line()


def confirm(request: str, notify: Callable[[str], None], read_robot: Callable[[], object]) -> None:
    """Only a bare Enter goes on, so a typed "no" never moves a motor or drops a load."""
    while ask(request, notify, read_robot):
        notify("Press Enter alone to go on, or Ctrl-C to stop.")


def _typed() -> bool:
    return bool(select.select([sys.stdin], [], [], 0)[0])


def _read_line() -> str:
    if not (line := os.read(sys.stdin.fileno(), 4096)):  # Ctrl-D, or the terminal closed
        raise KeyboardInterrupt
    return line.decode(errors="replace").strip()
