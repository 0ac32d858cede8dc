"""What the control loop needs from a robot, and the one implementation: firmware on a serial link."""

from pathlib import Path
from typing import Protocol

from firmware_bridge.link import Link
from firmware_bridge.messages import Floats, State
from firmware_bridge.port import Clock, Port
from firmware_bridge.schema import Schema
from firmware_bridge.spec import RobotSpec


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

    @property
    def counters(self) -> dict[str, int]: ...

    def realness(self, engine: str) -> Realness: ...

    def now(self) -> float:
        """The host's time, in seconds."""

    def read(self) -> State:
        """Wait for the newest state that has not been read."""

    def arm(self) -> None: ...

    def disarm(self) -> None: ...

    def command(self, command: Floats) -> None:
        """A target in rad or a torque in N m for each of `spec.actuated`, by its mode."""


class SerialRobot:
    def __init__(self, port: Port, spec: RobotSpec, clock: Clock) -> None:
        self.spec = spec
        self._port, self._clock = port, clock
        self._link = Link(port, spec, clock)
        self.simulated = self._link.device.simulated

    @property
    def counters(self) -> dict[str, int]:
        return self._link.counters

    def realness(self, engine: str) -> Realness:
        board = self._link.device.board
        is_pty = Path(self._port.path).resolve().parent == Path("/dev/pts")
        return Realness(
            physics=board if self.simulated else "real, as far as the device says",
            firmware="the C core, built for the host" if self.simulated else f"the robot's own, on {board}",
            link="pyserial on " + ("a pty" if is_pty else f"{self._port.path} at {self._port.baud} baud"),
            engine=engine,
            clock=self._clock.name,
        )

    def now(self) -> float:
        return self._clock.now()

    def read(self) -> State:
        return self._link.next_state()

    def arm(self) -> None:
        self._link.send_arm()

    def disarm(self) -> None:
        self._link.send_disarm()

    def command(self, command: Floats) -> None:
        self._link.send_command(command)
