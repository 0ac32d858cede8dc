"""The compiled core, driven frame by frame."""

import math
import random
import struct

import numpy as np
import pytest
from firmware_bench import BOOT_ID, TICK_US, arm_spec, still_sensors

from firmware_bridge.codec import Frame, Kind, encode
from firmware_bridge.host_firmware import HostFirmware
from firmware_bridge.messages import Mode


class Device:
    def __init__(self, now_us=0, **changes):
        spec = arm_spec(**changes)
        self.firmware = HostFirmware(spec, "bench", BOOT_ID, now_us)
        self.sensors, self.now_us, self.sequence = still_sensors(spec), now_us, 0
        self.tick()

    def tick(self, count=1):
        for _ in range(count):
            self.now_us += TICK_US
            torque = self.firmware.tick(self.now_us, self.sensors)
        return torque

    def send(self, kind, payload=b"", **changes):
        self.sequence += 1
        frame = Frame(kind, self.sequence & 0xFFFF, BOOT_ID, self.now_us & 0xFFFFFFFF, payload)
        self.firmware.receive(encode(frame._replace(**changes)))
        return self.tick()

    def command(self, target=0.0, kp=10.0, kd=0.0, feedforward=0.0, **changes):
        return self.send(Kind.COMMAND, struct.pack("<feef", target, kp, kd, feedforward) * 3, **changes)

    def arm_fully(self):
        self.tick()
        self.send(Kind.ARM)
        for _ in range(20):
            self.command()
        assert self.firmware.mode == Mode.ARMED
        return self


@pytest.mark.parametrize("safe_state", ["limp", "damp", "hold"])
def test_a_device_that_was_never_armed_gives_no_torque(safe_state):
    device = Device(safe_state=safe_state)
    device.sensors["joint_vel"][:] = 1.0
    assert not device.command(target=1.0, feedforward=5.0).any()
    assert not device.send(Kind.DISARM).any()


def test_output_ramps_linearly():
    device = Device()
    device.send(Kind.ARM)
    torques = [device.command(feedforward=4.0)[0] for _ in range(22)]
    np.testing.assert_allclose(torques, [*np.arange(1, 21) * 0.2, 4.0, 4.0], rtol=1e-6)


def test_a_stored_target_causes_no_jump():
    device = Device().arm_fully()
    device.command(target=1.5)
    device.send(Kind.DISARM)
    device.command(target=1.5)
    device.send(Kind.ARM)
    assert not device.tick(19).any()
    assert device.firmware.mode == Mode.ARMED


def test_pd_law_and_clamps():
    device = Device().arm_fully()
    device.sensors["joint_pos"][0], device.sensors["joint_vel"][0] = 0.1, 2.0
    assert device.command(0.3, 10, 0.5, 0.25)[0] == pytest.approx(10 * 0.2 - 0.5 * 2 + 0.25)
    assert device.command(target=100.0, kp=1.0)[0] == pytest.approx(2.0 - 0.1)
    assert list(device.command(feedforward=-1e30)) == [-8.0] * 3


@pytest.mark.parametrize(
    ("sensor", "index", "value", "text"),
    [
        ("joint_pos", 2, 2.21, "position limit: joint 'b'"),
        ("joint_vel", 3, -10.1, "velocity limit: joint 'c'"),
        ("joint_pos", 1, math.nan, "encoder: joint 'passive'"),
        ("imu", 3, math.inf, "sensor: 'imu'"),
    ],
)
def test_a_bad_reading_latches_a_named_fault(sensor, index, value, text):
    device = Device().arm_fully()
    device.sensors[sensor][index] = value
    assert not device.command(feedforward=1.0).any()
    device.sensors[sensor][index] = 0.0
    device.send(Kind.ARM)
    assert not device.command(feedforward=1.0).any()
    assert device.firmware.fault_text.startswith(text)
    device.send(Kind.DISARM)
    assert device.arm_fully().command(feedforward=1.0).all()


@pytest.mark.parametrize(
    "noise",
    [
        lambda device: device.tick(),
        lambda device: device.send(Kind.HELLO),
        lambda device: device.send(Kind.ARM),
        lambda device: device.send(Kind.COMMAND, bytes(35)),
        lambda device: device.command(boot_id=BOOT_ID + 1),
        lambda device: device.command(sequence=22),
        lambda device: device.command(sequence=3),
        lambda device: device.command(time_us=50_000),
        lambda device: device.command(time_us=device.now_us + 1_000_000),
        lambda device: device.command(target=math.nan),
        lambda device: device.command(kp=math.inf),
        lambda device: device.command(kd=-1.0),
    ],
)
def test_only_fresh_valid_commands_feed_the_watchdog_or_reach_a_motor(noise):
    device = Device().arm_fully()
    device.command(feedforward=1.0)
    assert [noise(device)[0] for _ in range(21)] == [1.0] * 20 + [0.0]
    assert device.firmware.fault_text.startswith("watchdog")


@pytest.mark.parametrize(("safe_state", "torque"), [("limp", 0.0), ("damp", -0.5), ("hold", -1.5)])
@pytest.mark.parametrize("stop", [lambda device: device.tick(30), lambda device: device.send(Kind.DISARM)])
def test_a_stop_gives_the_chosen_safe_state(safe_state, torque, stop):
    device = Device(safe_state=safe_state).arm_fully()
    device.command(target=1.0, feedforward=3.0)
    stop(device)
    device.sensors["joint_pos"][0], device.sensors["joint_vel"][0] = 0.1, 1.0
    assert device.tick()[0] == pytest.approx(torque)


def test_an_arm_from_before_the_last_stop_is_refused():
    device = Device().arm_fully()
    before = device.now_us
    device.send(Kind.DISARM)
    device.send(Kind.ARM, time_us=before)
    assert device.firmware.mode == Mode.DISARMED


def test_time_and_sequence_numbers_may_wrap():
    device = Device(now_us=2**32 - 150_000)
    device.sequence = 2**16 - 30
    device.arm_fully()
    assert [device.command(feedforward=n / 8)[0] for n in range(40)] == [n / 8 for n in range(40)]


def test_no_sequence_of_frames_gives_torque_while_stopped_or_past_the_limit():
    rng, device, driven = random.Random(0), Device(), 0
    for _ in range(5000):
        kind = rng.choices([Kind.ARM, Kind.DISARM, Kind.COMMAND, rng.randrange(256)], [5, 1, 40, 5])[0]
        device.sensors["joint_pos"][0] = rng.gauss(0, 0.8)
        torque = device.send(kind, rng.randbytes(12) * 3 if kind == Kind.COMMAND else b"")
        assert (abs(torque) <= (8.0 if device.firmware.mode == Mode.ARMED else 0.0)).all()
        driven += torque.any()
    assert driven > 1000
