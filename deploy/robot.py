"""What the control loop needs from a robot, and the one implementation: firmware on a serial link."""

from typing import Protocol

import numpy as np

from firmware_bridge.calibration import Calibration
from firmware_bridge.codec import Kind
from firmware_bridge.errors import InputError
from firmware_bridge.link import Link
from firmware_bridge.messages import BITS_PER_BYTE, Floats, State
from firmware_bridge.port import Clock, Port
from firmware_bridge.schema import Schema
from firmware_bridge.spec import RobotSpec
from firmware_bridge.timing import Timing


class Realness(Schema):
    """What produced a result."""

    physics: str
    firmware: str
    link: str
    engine: str
    clock: str


class Robot(Protocol):
    """Only `SafetyLayer` may arm or command one. A request returns at once, and shows in a later state."""

    spec: RobotSpec
    simulated: bool
    calibration: Calibration | None
    patience_s: float  # for a request's effect to show
    command_wire_s: float  # how much longer a command takes on the cable than a ping

    @property
    def woke_at(self) -> float:
        """When the host began to read the last state."""

    @property
    def overran(self) -> bool:
        """Whether the last state had come before it was asked for."""

    @property
    def counters(self) -> dict[str, int]: ...

    @property
    def timing(self) -> Timing: ...

    def realness(self, engine: str) -> Realness: ...

    def now(self) -> float:
        """The host's time, in seconds."""

    def read(self) -> State:
        """Wait for the newest state that has not been read."""

    def ping(self) -> None:
        """While disarmed, has the device time the answer to the last state."""

    def arm(self, percent: int) -> None: ...

    def disarm(self) -> None: ...

    def release(self) -> None:
        """Disarm, and wait until the motors are limp."""

    def command(self, command: Floats) -> None:
        """A target in rad or a torque in N m for each of `spec.actuated`, by its mode."""

    def command_torque(self, torque: Floats) -> None:
        """In N m whatever the mode, with no gains."""


class SerialRobot:
    def __init__(self, port: Port, spec: RobotSpec, clock: Clock) -> None:
        self.spec = spec
        self._port, self._clock = port, clock
        self.link = Link(port, spec, clock)
        self.simulated = self.link.device.simulated
        self.just_booted = self.link.boot_notice is not None
        self.patience_s = self.link.patience_s
        self.calibration: Calibration | None = None
        command = self.link.layout.pack_torque(np.zeros(len(spec.actuators), np.float32))
        self.command_wire_s = 0.0 if port.is_pty else len(command) * BITS_PER_BYTE / port.baud

    def calibrate(self, calibration: Calibration | None) -> None:
        """A robot that has needed a calibration is not run without it."""
        if calibration and calibration.unfinished:
            flags = " ".join(f"--only {part}" for part in calibration.unfinished)
            raise InputError(f"The calibration is unfinished. Pass it to `driftgate calibrate` with {flags}.")
        if calibration:
            self.link.calibrate(calibration)
        elif self.link.is_calibrated:
            raise InputError(
                "The device still has the calibration of an earlier run. Pass its file as --calibration, "
                "or restart the device to run with none."
            )
        self.calibration = calibration

    @property
    def woke_at(self) -> float:
        return self.link.woke_at

    @property
    def overran(self) -> bool:
        return self.link.overran

    @property
    def timing(self) -> Timing:
        return self.link.timing.summary()

    @property
    def counters(self) -> dict[str, int]:
        return self.link.counters

    def realness(self, engine: str) -> Realness:
        board = self.link.device.board
        physics, _, emulator = board.partition("; ")
        core = f"the C core, {emulator or 'built for the host'}"
        cable = "a pty" if self._port.is_pty else f"{self._port.path} at {self._port.baud} baud"
        return Realness(
            physics=physics if self.simulated else "real, as far as the device says",
            firmware=core if self.simulated else f"the robot's own, on {board}",
            link=f"pyserial on {cable}",
            engine=engine,
            clock=self._clock.name,
        )

    def now(self) -> float:
        return self._clock.now()

    def read(self) -> State:
        return self.link.next_state()

    def ping(self) -> None:
        self.link.send(Kind.PING)

    def arm(self, percent: int) -> None:
        self.link.send_arm(percent)

    def disarm(self) -> None:
        self.link.send_disarm()

    def release(self) -> None:
        self.link.release()

    def command(self, command: Floats) -> None:
        self.link.send_command(command)

    def command_torque(self, torque: Floats) -> None:
        self.link.send(Kind.COMMAND, self.link.layout.pack_torque(torque))
