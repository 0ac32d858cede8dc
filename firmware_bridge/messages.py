"""The STATE and COMMAND payloads, mapped by name between the device's order and the robot file's."""

import math
import struct
from dataclasses import dataclass
from enum import IntEnum

import numpy as np
from numpy.typing import NDArray

from firmware_bridge.codec import wire_size
from firmware_bridge.description import Description
from firmware_bridge.errors import InputError
from firmware_bridge.spec import RobotSpec

Floats = NDArray[np.float32]

MAX_GAIN = 65504.0  # the largest float16
BITS_PER_BYTE = 10  # 8N1
_STATUS = struct.Struct("<BBBBIHH")
_UNKNOWN_DELAY = 0xFFFFFFFF
_TORQUE_STEPS = 32767
_JOINT_COMMAND = np.dtype([("target", "<f4"), ("kp", "<f2"), ("kd", "<f2"), ("feedforward", "<f4")])


class Mode(IntEnum):
    DISARMED = 0  # no torque
    ARMED = 1
    RESTING = 2  # disarmed by the host, in a safe state that damps or holds
    FAULTED = 3  # in the safe state until the host disarms

    @property
    def can_arm(self) -> bool:
        return self in (Mode.DISARMED, Mode.RESTING)


class FaultCause(IntEnum):
    NONE = 0
    WATCHDOG = 1
    POSITION = 2
    VELOCITY = 3
    ENCODER = 4
    SENSOR = 5

    @property
    def is_limit(self) -> bool:
        """The robot was driven too far or too fast, and nothing is broken."""
        return self in (FaultCause.POSITION, FaultCause.VELOCITY)

    def explain(self, device: Description, culprit: int) -> str:
        names = list(device.sensors if self is FaultCause.SENSOR else device.joints)
        name = names[culprit] if culprit < len(names) else f"number {culprit}"
        return {
            FaultCause.NONE: "",
            FaultCause.WATCHDOG: f"watchdog: no fresh command for {device.watchdog_us / 1e6:g} s",
            FaultCause.POSITION: f"position limit: joint {name!r} left its range",
            FaultCause.VELOCITY: f"velocity limit: joint {name!r} moved too fast",
            FaultCause.ENCODER: f"encoder: joint {name!r} gave a non-finite reading",
            FaultCause.SENSOR: f"sensor: {name!r} gave a non-finite reading",
        }[self]


@dataclass(frozen=True)
class State:
    """One reading, in the robot file's order."""

    time: float  # s, on the device's clock
    mode: Mode
    ramped: bool  # armed, and at full gain
    fault: FaultCause
    fault_text: str
    delay: float  # s, from a state to the application of the last command; NaN before the first
    damaged_frames: int  # both counted by the device since it booted, modulo 65536
    refused_frames: int
    sensors: dict[str, Floats]
    torque: Floats  # N m, asked of each motor


class Layout:
    """Packs and unpacks for one device, which `check_device` has accepted."""

    def __init__(self, device: Description, spec: RobotSpec) -> None:
        self._device = device
        joints = np.array([list(device.joints).index(name) for name in spec.joints])
        self._columns = {"joint_pos": joints, "joint_vel": joints + len(device.joints)}
        self._value_count = 2 * len(device.joints)
        columns = {}
        for name, sensor in device.sensors.items():
            columns[name] = self._value_count + np.arange(sensor.width)
            self._value_count += sensor.width
        self._columns |= {name: columns[name] for name in spec.sensors}

        actuators = [spec.actuators[name] for name in spec.actuated]
        for name, actuator in spec.actuators.items():
            if max(actuator.kp, actuator.kd) > MAX_GAIN:
                raise InputError(f"actuators.{name}: the link carries gains up to {MAX_GAIN:g}. Lower them.")
        self._motors = np.array([device.actuated.index(name) for name in spec.actuated])
        self._torque_step = np.array([a.torque_limit / _TORQUE_STEPS for a in actuators], np.float32)
        self._is_position = np.array([actuator.mode == "position" for actuator in actuators])
        self._command = np.zeros(len(actuators), _JOINT_COMMAND)
        self._command["kp"][self._motors] = [actuator.kp for actuator in actuators]
        self._command["kd"][self._motors] = [actuator.kd for actuator in actuators]
        self._torques_at = _STATUS.size + 4 * self._value_count
        self._state_size = self._torques_at + 2 * len(actuators)

    def check_baud(self, baud: int) -> None:
        size = wire_size(max(self._state_size, self._command.nbytes))
        rate = 1e6 / self._device.period_us
        if size * rate * BITS_PER_BYTE > baud:
            raise InputError(
                f"{size}-byte frames at {rate:g} Hz need {size * rate:,.0f} bytes/s, and {baud} baud carries "
                f"{baud // BITS_PER_BYTE:,}. Use {math.ceil(size * rate * BITS_PER_BYTE)} baud or more, "
                "or lower the robot's rate."
            )

    def pack_command(self, command: Floats) -> bytes:
        """`command` is a target in rad or a torque in N m for each actuator, by its mode."""
        self._command["target"][self._motors] = np.where(self._is_position, command, 0)
        self._command["feedforward"][self._motors] = np.where(self._is_position, 0, command)
        return self._command.tobytes()

    def unpack_state(self, payload: bytes, time: float) -> State:
        """Raises ValueError if the payload is not this device's state."""
        if len(payload) != self._state_size:
            raise ValueError(f"a state has {self._state_size} bytes, not {len(payload)}")
        mode, ramped, cause, culprit, delay_us, damaged, refused = _STATUS.unpack_from(payload)
        values = np.frombuffer(payload, "<f4", self._value_count, _STATUS.size)
        torque_steps = np.frombuffer(payload, "<i2", offset=self._torques_at)
        fault = FaultCause(cause)
        return State(
            time=time,
            mode=Mode(mode),
            ramped=bool(ramped),
            fault=fault,
            fault_text=fault.explain(self._device, culprit) if fault else "",
            delay=math.nan if delay_us == _UNKNOWN_DELAY else delay_us / 1e6,
            damaged_frames=damaged,
            refused_frames=refused,
            sensors={name: values[columns] for name, columns in self._columns.items()},
            torque=torque_steps[self._motors] * self._torque_step,
        )
