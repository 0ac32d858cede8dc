"""The C firmware core running in this process, for a simulated robot."""

import ctypes
from collections.abc import Mapping
from ctypes import POINTER, c_bool, c_char_p, c_float, c_size_t, c_uint8, c_uint32, c_void_p

import numpy as np
from numpy.typing import ArrayLike

from firmware_bridge.build import build_for_host
from firmware_bridge.description import SAFE_STATES, SENSOR_KINDS, Description, describe
from firmware_bridge.errors import InputError
from firmware_bridge.messages import FaultCause, Floats, Mode
from firmware_bridge.spec import RobotSpec

_TRANSMIT_BYTES = 4096  # more than the core can hold
_JOINT_NUMBERS = ("low", "high", "fault_low", "fault_high", "velocity_limit", "torque_limit", "kp", "kd")


# These four mirror firmware/dg_robot.h.
class _Joint(ctypes.Structure):
    _fields_ = (("name", c_char_p), *((name, c_float) for name in _JOINT_NUMBERS))


class _Sensor(ctypes.Structure):
    _fields_ = (("name", c_char_p), ("kind", c_uint8), ("width", c_uint8))


class _Robot(ctypes.Structure):
    _fields_ = (
        ("name", c_char_p),
        ("board", c_char_p),
        ("joints", POINTER(_Joint)),
        ("sensors", POINTER(_Sensor)),
        ("period_us", c_uint32),
        ("watchdog_us", c_uint32),
        ("ramp_us", c_uint32),
        ("joint_count", c_uint8),
        ("sensor_count", c_uint8),
        ("safe_state", c_uint8),
    )


class _Readings(ctypes.Structure):
    _fields_ = (("position", c_void_p), ("velocity", c_void_p), ("values", c_void_p))


def _load() -> ctypes.CDLL:
    path = build_for_host()
    try:
        core = ctypes.CDLL(str(path))
    except OSError as error:
        raise InputError(f"Cannot load the firmware ({error}). Delete {path} to have it rebuilt.") from None
    for name, result, arguments in (
        ("dg_init", c_bool, (c_void_p, POINTER(_Robot), c_uint32, c_uint32)),
        ("dg_receive", c_size_t, (c_void_p, c_char_p, c_size_t)),
        ("dg_tick", None, (c_void_p, c_uint32, POINTER(_Readings), c_void_p)),
        ("dg_transmit", c_size_t, (c_void_p, c_char_p, c_size_t)),
        ("dg_host_device_size", c_size_t, ()),
        ("dg_host_mode", c_uint8, (c_void_p,)),
        ("dg_host_fault", c_uint8, (c_void_p,)),
        ("dg_host_culprit", c_uint8, (c_void_p,)),
    ):
        function = getattr(core, name)
        function.restype, function.argtypes = result, arguments
    return core


def _configuration(spec: RobotSpec, device: Description) -> _Robot:
    gains = {name: (actuator.kp, actuator.kd) for name, actuator in spec.actuators.items()}
    joints = [
        _Joint(
            name.encode(), *j.range, *j.fault_range, j.velocity_limit, j.torque_limit, *gains.get(name, ())
        )
        for name, j in device.joints.items()
    ]
    sensors = [
        _Sensor(name.encode(), SENSOR_KINDS.index(s.kind), s.width) for name, s in device.sensors.items()
    ]
    return _Robot(
        device.name.encode(),
        device.board.encode(),
        (_Joint * len(joints))(*joints),
        (_Sensor * len(sensors))(*sensors),
        device.period_us,
        device.watchdog_us,
        device.ramp_us,
        len(joints),
        len(sensors),
        SAFE_STATES.index(device.safe_state),
    )


class HostFirmware:
    """One boot of the firmware. Vectors are in `spec`'s order."""

    def __init__(self, spec: RobotSpec, board: str, boot_id: int, now_us: int = 0) -> None:
        self.description = describe(spec, board)
        self._core = _load()
        self._robot = _configuration(spec, self.description)  # the core keeps a pointer to it
        self._device = (ctypes.c_uint64 * (self._core.dg_host_device_size() // 8 + 1))()
        if not self._core.dg_init(self._device, self._robot, boot_id, now_us):
            raise InputError(f"The robot {spec.name!r} has more joints or sensors than the firmware holds.")

        widths = spec.sensor_widths
        values = np.zeros(sum(widths.values()), np.float32)
        self._sensors = dict(zip(widths, np.split(values, np.cumsum(list(widths.values()))), strict=False))
        encoder_bytes = values.itemsize * len(spec.joints)
        self._readings = _Readings(*(values.ctypes.data + part * encoder_bytes for part in range(3)))
        self._torques = np.zeros(len(spec.joints), np.float32)
        self._torques_address = self._torques.ctypes.data
        self._motors = np.array([list(spec.joints).index(name) for name in spec.actuated])
        self._outgoing = ctypes.create_string_buffer(_TRANSMIT_BYTES)
        self._incoming = b""

    @property
    def mode(self) -> Mode:
        return Mode(self._core.dg_host_mode(self._device))

    @property
    def fault_text(self) -> str:
        cause = FaultCause(self._core.dg_host_fault(self._device))
        return cause.explain(self.description, self._core.dg_host_culprit(self._device))

    def receive(self, received: bytes) -> None:
        """The bytes take effect at the next tick, or later ones if they overfill the core's buffer."""
        self._incoming += received

    def tick(self, now_us: int, sensors: Mapping[str, ArrayLike]) -> Floats:
        """The torque for each actuated joint, in N m."""
        if self._incoming:
            taken = self._core.dg_receive(self._device, self._incoming, len(self._incoming))
            self._incoming = self._incoming[taken:]
        for name, buffer in self._sensors.items():
            buffer[:] = sensors[name]
        self._core.dg_tick(self._device, now_us & 0xFFFFFFFF, self._readings, self._torques_address)
        return self._torques[self._motors]

    def transmit(self) -> bytes:
        count = self._core.dg_transmit(self._device, self._outgoing, _TRANSMIT_BYTES)
        return ctypes.string_at(self._outgoing, count)
