"""The host's end of the protocol: the handshake, then states in and commands out."""

from collections import Counter

from firmware_bridge.codec import Frame, FrameReader, Kind, encode
from firmware_bridge.description import Description, DescriptionReader, check_device, describe
from firmware_bridge.errors import RigFault
from firmware_bridge.messages import Floats, Layout, State
from firmware_bridge.port import Clock, Port
from firmware_bridge.spec import RobotSpec

HANDSHAKE_TIMEOUT_S = 5.0  # opening the port resets some boards, which then take about 2 s to boot
HELLO_INTERVAL_S = 0.2
MIN_SILENCE_S = 1.0  # before the link counts as dead; the device's watchdog has long since acted
COUNTERS = (
    "states",  # received in good order
    "skipped",  # states passed over, as a newer one had arrived
    "lost",  # gaps in the device's sequence numbers, damaged frames included
    "repeated",
    "malformed",  # a good CRC on a payload that makes no sense
    "bad_crc",
    "bad_framing",
    "device_damaged",  # our frames, as the device counted them
    "device_refused",
)


class Link:
    """Connects on construction, and refuses a device that is not `spec`'s robot."""

    def __init__(
        self, port: Port, spec: RobotSpec, clock: Clock, handshake_timeout_s: float = HANDSHAKE_TIMEOUT_S
    ) -> None:
        self._port, self._clock = port, clock
        self._silence_s = max(MIN_SILENCE_S, 2 * spec.watchdog)
        self._reader = FrameReader()
        self._counts: Counter[str] = Counter()
        self._sequence = 0
        self._newest = Frame(Kind.STATE, 0, 0, 0)  # from the device
        self._answering_us = 0
        self._state: State | None = None

        Layout(describe(spec), spec).check_baud(port.baud)
        self.device = self._handshake(handshake_timeout_s)
        check_device(self.device, spec)
        self._layout = Layout(self.device, spec)
        self._layout.check_baud(port.baud)  # again, as the device may have extra sensors
        self._time_us = self._newest.time_us  # does not wrap
        # Boot text, and a frame cut by opening the port, are not errors of the link.
        self._reader.bad_crc = self._reader.bad_framing = 0

    @property
    def counters(self) -> dict[str, int]:
        damage = {"bad_crc": self._reader.bad_crc, "bad_framing": self._reader.bad_framing}
        return {name: self._counts[name] for name in COUNTERS} | damage

    def next_state(self) -> State:
        """Wait for a state that has not been returned before, and give the newest."""
        deadline = self._clock.now() + self._silence_s
        while True:
            states = [(frame, state) for frame in self._read() if (state := self._accept(frame))]
            if states:
                self._counts["skipped"] += len(states) - 1
                frame, state = states[-1]
                self._answering_us = frame.time_us
                return state
            left_s = deadline - self._clock.now()
            if left_s <= 0:
                raise RigFault(
                    f"The device on {self._port.path} sent no state for {self._silence_s:g} s. "
                    "Check the cable and its power."
                )
            self._clock.wait(self._port.fileno(), left_s)

    def send_arm(self) -> None:
        self._send(Kind.ARM)

    def send_disarm(self) -> None:
        # The zero ends any frame that an interrupt left half written.
        self._send(Kind.DISARM, prefix=b"\0")

    def send_command(self, command: Floats) -> None:
        """Answer the state that `next_state` last gave."""
        self._send(Kind.COMMAND, self._layout.pack_command(command))

    def _send(self, kind: Kind, payload: bytes = b"", prefix: bytes = b"") -> None:
        self._sequence = (self._sequence + 1) & 0xFFFF
        frame = Frame(kind, self._sequence, self._newest.boot_id, self._answering_us, payload)
        self._port.write(prefix + encode(frame))

    def _read(self) -> list[Frame]:
        return self._reader.feed(self._port.read())

    def _handshake(self, timeout_s: float) -> Description:
        parts, description = DescriptionReader(), None
        next_hello = self._clock.now()
        deadline = next_hello + timeout_s
        while (now := self._clock.now()) < deadline:
            if now >= next_hello:
                self._send(Kind.HELLO, prefix=b"\0")
                next_hello = now + HELLO_INTERVAL_S
            self._clock.wait(self._port.fileno(), next_hello - now)
            for frame in self._read():
                if frame.boot_id != self._newest.boot_id:
                    description = None
                description = parts.add(frame) or description
                self._newest = frame
            if description:
                return description
        if self._newest.time_us:
            advice = "It sends frames but does not answer. Check the wire from the host to the device."
        elif self._reader.bad_crc or self._reader.bad_framing:
            advice = f"It sends bytes that are not frames. Check that it runs at {self._port.baud} baud."
        else:
            advice = "Check its power, its firmware and the port's name."
        raise RigFault(f"No handshake from a device on {self._port.path} in {timeout_s:g} s. {advice}")

    def _accept(self, frame: Frame) -> State | None:
        if frame.boot_id != self._newest.boot_id:
            raise RigFault(
                f"The device on {self._port.path} rebooted, and is disarmed. "
                "Check its power supply, which a motor may have pulled down."
            )
        ahead = (frame.sequence - self._newest.sequence) & 0xFFFF
        if ahead == 0 or ahead >= 0x8000:
            self._counts["repeated"] += 1
            return None
        self._counts["lost"] += ahead - 1
        self._time_us += (frame.time_us - self._newest.time_us) & 0xFFFFFFFF
        self._newest = frame
        if frame.kind != Kind.STATE:
            return None
        try:
            state = self._layout.unpack_state(frame.payload, self._time_us / 1e6)
        except ValueError:
            self._counts["malformed"] += 1
            return None
        before, self._state = self._state or state, state
        self._counts["states"] += 1
        self._counts["device_damaged"] += (state.damaged_frames - before.damaged_frames) & 0xFFFF
        self._counts["device_refused"] += (state.refused_frames - before.refused_frames) & 0xFFFF
        return state
