"""Steering with a gamepad, through Linux's joystick interface. The numbers are an Xbox pad's."""

import os
import select
import stat
import struct
from collections import defaultdict
from pathlib import Path

from deploy.steering import Steering
from firmware_bridge.errors import InputError, RigFault

EVENT = struct.Struct("<IhBB")  # js_event of linux/joystick.h: time, value, type, number
BUTTON, AXIS, INITIAL = 0x01, 0x02, 0x80
STICKS = (1, 0, 3)  # for the first three goals: left up, left sideways, right sideways
ENABLE, HALT, FINISH = 4, 1, 7  # LB, B and Start
DEAD_ZONE = 0.1
NUDGE = 0.01  # of its range: how far a full stick moves the goal of a place at each poll
_POLL_S = 0.02


class Gamepad:
    """Opens at once, so that a missing pad is found before anything is armed."""

    help = "Hold LB and use the sticks. Start parks the robot, and B stops it at once."

    def __init__(self, path: Path) -> None:
        self._path = path
        try:
            self._descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
        except OSError as error:
            raise InputError(
                f"Cannot open the gamepad {path}: {error.strerror}. Plug it in, run `sudo modprobe joydev`, "
                "and check that this user may read it."
            ) from None
        mode = os.fstat(self._descriptor).st_mode
        if not (stat.S_ISFIFO(mode) or (stat.S_ISCHR(mode) and path.resolve().name.startswith("js"))):
            self.close()
            raise InputError(f"{path} is not a joystick device. Give one such as /dev/input/js0.")

    def close(self) -> None:
        os.close(self._descriptor)

    def __call__(self, steering: Steering) -> None:
        held: defaultdict[tuple[int, int], int] = defaultdict(int)
        while steering.active:
            for _, value, kind, number in EVENT.iter_unpack(self._read()):
                held[kind & ~INITIAL, number] = value
                if kind == BUTTON and value and number in (HALT, FINISH):
                    (steering.halt if number == HALT else steering.finish)()
            # Up and left are negative. The kernel reports only changes, so a held stick is renewed here.
            pushes = [-held[AXIS, axis] / 32767 for axis in STICKS] if held[BUTTON, ENABLE] else []
            goals = zip(steering.ranges, pushes, strict=False)
            steering.set(**{name: _goal(steering, name, push) for name, push in goals})

    def _read(self) -> bytes:
        try:
            if not select.select([self._descriptor], [], [], _POLL_S)[0]:
                return b""
            if (events := os.read(self._descriptor, 64 * EVENT.size)) and len(events) % EVENT.size == 0:
                return events
        except OSError:
            pass
        raise RigFault(f"The gamepad {self._path} is gone, so the run was ended. Check its cable or battery.")


def _goal(steering: Steering, name: str, push: float) -> float:
    """A stick sets a speed's goal, and moves a place's."""
    low, high = steering.ranges[name]
    size = max(0.0, abs(push) - DEAD_ZONE) / (1 - DEAD_ZONE)
    if steering.stops_at_zero:
        return size * (high if push > 0 else low)
    return steering.goal[name] + NUDGE * size * (high - low) * (1 if push > 0 else -1)
