"""The driver of both makers' servos, against simulated ones on a pty."""

import math
import os
from contextlib import contextmanager
from dataclasses import replace

import numpy as np
import pytest
from servo_line import BAUD, EXAMPLES, SO101, open_bus, our_servos, targets

from firmware_bridge.buses.kinds import bus_class
from firmware_bridge.errors import InputError, RigFault
from firmware_bridge.robot.robot_file import read_robot
from firmware_bridge.robot.spec import Actuator
from hil.rig.buses.servos import served_dynamixel, served_feetech

TABLES = {"feetech": served_feetech, "dynamixel": served_dynamixel}
COUNT = math.tau / 4096
HOME = np.array([joint.home for joint in SO101.joints.values()])
MOTOR = SO101.actuators["gripper"]
CHECK_READS = 14  # in which every servo's RAM is read back
both = pytest.mark.parametrize("kind", TABLES)


def arm(line, bus):
    position = bus.read().position
    bus.prepare()
    bus.enable(targets(position, kp=0.0, robot=bus.setup.robot))
    line.settle()


@contextmanager
def armed(kind, robot=SO101, **options):
    with our_servos(kind, robot) as line, open_bus(kind, line.address, robot, **options) as bus:
        arm(line, bus)
        yield line, bus


def send(line, bus, *arguments, **options):
    bus.write(targets(*arguments, robot=bus.setup.robot, **options))
    line.settle()
    return line.body.limited_commands()


@both
def test_reading_gives_si_units_and_writes_nothing(kind):
    with our_servos(kind) as line, open_bus(kind, line.address) as bus:
        body = line.body
        body.velocity[:] = [-3, -0.072, 0, 0.5, 1, 4]
        body.commands["torque"] = [-1, -0.004, 0, 0.5, 1, 3]
        body.temperature[4], body.voltage = 51, 6.2
        line.step = lambda: None  # which would clear the torque
        for _ in range(CHECK_READS):
            readings = bus.read()
        assert readings.position == pytest.approx(HOME, abs=COUNT / 2)
        assert readings.velocity == pytest.approx(body.velocity, abs=0.012)
        assert readings.load == pytest.approx(body.torque, abs=0.002)
        assert (readings.temperature[4], readings.voltage[0], readings.faults) == (51, 6.2, {})
        assert bus.max_temperature == 65 and bus.voltage[0] < 5 < bus.voltage[1] < 9
    assert not any(servo.written for servo in line.servos)


@both
def test_arming_replaces_an_old_goal_and_sets_the_gain_with_no_eeprom_write(kind):
    with our_servos(kind) as line, open_bus(kind, line.address) as bus:
        for servo in line.servos:
            servo.store(TABLES[kind].GOAL_POSITION, 100)
        farthest = []
        drive = line.body.drive
        line.body.drive = lambda joint, target, *rest, **limit: (
            farthest.append(abs(target - HOME[joint])),
            drive(joint, target, *rest, **limit),
        )
        arm(line, bus)
        assert line.body.is_on.all() and max(farthest) < COUNT
        commands = send(line, bus, HOME + 0.1)
        assert commands["torque"] == pytest.approx(0.1 * MOTOR.kp, rel=0.01)
        bus.disable()
        line.settle()
        assert not line.body.is_on.any()
    assert min(min(servo.written) for servo in line.servos) == TABLES[kind].TORQUE_ENABLE[0]


@both
def test_a_servo_gets_a_goal_twice_only_if_the_command_repeats_exactly(kind):
    with armed(kind) as (line, bus):
        for goal, is_repeated in ((100, False), (100.2, False), (100.2, True), (103, False)):
            assert send(line, bus, goal * COUNT)["target"] == pytest.approx(round(goal) * COUNT)
            assert line.body.is_repeated.tolist() == [is_repeated] * 6


@both
def test_a_lowered_torque_limit_is_set_in_the_servo(kind, tmp_path):
    text = (EXAMPLES / "so101/robot.toml").read_text()
    (tmp_path / "robot.toml").write_text(text.replace("gripper = {}", "gripper = { torque_limit = 1.0 }"))
    robot = read_robot(tmp_path / "robot.toml")
    with armed(kind, robot) as (line, bus):
        register, full = (served_feetech.TORQUE_LIMIT, 1000) if kind == "feetech" else ((100, "h"), 885)
        shares = [servo.load(register) / full for servo in line.servos]
        assert shares == pytest.approx([1] * 5 + [1 / MOTOR.torque_limit], abs=0.001)
        assert send(line, bus, HOME + 0.05)["torque"] == pytest.approx(0.05 * MOTOR.kp, rel=0.02)


@both
def test_a_silent_servo_is_nan_and_costs_the_others_nothing(kind):
    with armed(kind, reply_timeout_s=0.25) as (line, bus):
        line.servos[2].is_connected = False
        for _ in range(2):
            readings = bus.read()
            for values in (readings.position, readings.velocity, readings.temperature, readings.voltage):
                assert np.isnan(values).tolist() == [False, False, True, False, False, False]
        line.servos[2].is_connected = True
        assert bus.read().position == pytest.approx(HOME, abs=COUNT)


@both
def test_a_damaged_reply_is_never_a_reading(kind):
    with our_servos(kind) as line, open_bus(kind, line.address, reply_timeout_s=0.2) as bus:
        random = np.random.default_rng(0)
        whole = line.on_the_wire

        def damaged(replies):
            sent = bytearray(whole(replies))
            if random.random() < 0.1:
                sent[random.integers(-9, 0)] ^= 1 << random.integers(8)
            return bytes(sent)

        line.on_the_wire = damaged
        errors = np.array([bus.read().position for _ in range(40)]) - HOME
    assert 0.03 < np.isnan(errors).mean() < 0.4
    assert np.nanmax(abs(errors)) < COUNT


@both
def test_a_servos_own_alarm_is_named(kind):
    with armed(kind) as (line, bus):
        line.servos[1].alarm = 0x20
        line.body.temperature[3] = 75
        line.settle()
        assert bus.read().faults == {"shoulder_lift": "an overload", "wrist_flex": "overheating"}


@both
def test_a_servo_that_restarts_is_named_and_stays_off(kind):
    with armed(kind) as (line, bus):
        line.servos[4].restart()
        for _ in range(CHECK_READS):
            faults = bus.read().faults
        assert list(faults) == ["wrist_roll"] and "dip in its supply" in faults["wrist_roll"]
        send(line, bus, HOME)
        assert line.body.is_on.tolist() == [True] * 4 + [False, True]
        bus.disable()
        arm(line, bus)
        assert line.body.is_on.all() and not bus.read().faults


def test_a_dynamixel_stops_by_itself_and_takes_goals_again_once_the_host_is_back():
    with armed("dynamixel") as (line, bus):
        assert send(line, bus, HOME + 0.2)["torque"].min() > 1
        line.body.time += SO101.watchdog - 0.01
        line.settle()
        assert line.body.limited_commands()["torque"].min() > 1
        line.body.time += 0.02
        line.settle()
        assert line.body.commands["target"] == pytest.approx(HOME, abs=COUNT)
        assert not any(bus.read().faults for _ in range(CHECK_READS))
        assert send(line, bus, HOME + 0.1)["target"] == pytest.approx(HOME + 0.1, abs=COUNT)


@both
def test_a_goal_past_the_wrap_is_clamped_and_a_push_across_it_stops_the_servo(kind):
    with our_servos(kind) as line, open_bus(kind, line.address) as bus:
        line.body.position[0] = 3.1
        arm(line, bus)
        assert send(line, bus, [3.3, *HOME[1:]])["target"][0] == pytest.approx(2047 * COUNT)
        line.body.position[0] = 3.16
        readings = bus.read()
        commands = send(line, bus, readings.position)
        if kind == "feetech":
            assert "wrap" in readings.faults["shoulder_pan"] and not line.body.is_on[0]
        else:  # it counts on past the wrap while its torque is on
            assert commands["target"][0] == pytest.approx(2047 * COUNT)


def test_a_dynamixel_that_was_turned_past_its_wrap_while_limp_does_not_jump():
    with our_servos("dynamixel") as line, open_bus("dynamixel", line.address) as bus:
        line.body.position[0] = 3.5
        arm(line, bus)
        assert line.body.commands["target"][0] == pytest.approx(3.5, abs=COUNT)
        readings = bus.read()
        assert readings.position[0] == pytest.approx(3.5 - math.tau, abs=COUNT) and not readings.faults
        assert send(line, bus, readings.position)["target"][0] == pytest.approx(3.5, abs=COUNT)


@both
def test_an_arm_that_was_left_holding_is_not_dropped_by_the_next_arming(kind):
    with our_servos(kind) as line:
        with open_bus(kind, line.address) as bus:
            arm(line, bus)
            held = send(line, bus, HOME + 0.06)["torque"].copy()
        with open_bus(kind, line.address) as bus:
            arm(line, bus)
            assert line.body.limited_commands()["torque"] == pytest.approx(held, abs=0.02)
            assert send(line, bus, HOME, kp=MOTOR.kp / 2)["torque"] == pytest.approx(held / 2, abs=0.03)
            assert send(line, bus, HOME)["torque"] == pytest.approx(0, abs=0.02)


@pytest.mark.parametrize(
    ("kind", "register", "value", "error", "words"),
    [
        ("feetech", "MODE", 1, InputError, "operating mode of servo 2 .* is 1"),
        ("dynamixel", "MODE", 1, InputError, "operating mode of servo 2 .* is 1"),
        ("feetech", "P_GAIN", 8, InputError, "P gain of servo 2 .* is 8, .* needs 16"),
        ("dynamixel", "DRIVE_MODE", 4, InputError, "time-based"),
        ("feetech", "MAX_POSITION", 1500, RigFault, "shoulder_lift.* would jump"),
        ("dynamixel", "MIN_POSITION", 2500, RigFault, "shoulder_lift.* would jump"),
    ],
)
def test_a_servo_that_stores_the_wrong_thing_is_refused_untouched(kind, register, value, error, words):
    with our_servos(kind) as line, open_bus(kind, line.address) as bus:
        line.servos[1].store(getattr(TABLES[kind], register), value)
        with pytest.raises(error, match=words):
            arm(line, bus)
    assert not any(servo.written for servo in line.servos)


@both
def test_a_wheel_takes_a_duty_and_only_a_watchdog_can_stop_it(kind):
    wheel = Actuator(mode="torque", torque_limit=2.0)
    robot = SO101.model_copy(update={"actuators": SO101.actuators | {"wrist_roll": wheel}})
    with armed(kind, robot) as (line, bus):
        assert bus.unstoppable() == (["wrist_roll"] if kind == "feetech" else [])
        assert send(line, bus, HOME, torque=-0.5)["torque"][4] == pytest.approx(-0.5, abs=0.003)
        line.body.time += 1
        line.settle()
        assert line.body.limited_commands()["torque"][4] == pytest.approx(-0.5 * (kind == "feetech"))


def with_speed_wheel():
    wheel = Actuator(mode="velocity", kd=0.5, torque_limit=1.0, stall_torque=2.0)
    return SO101.model_copy(update={"actuators": SO101.actuators | {"wrist_roll": wheel}})


def wheel_speed(line, bus, speed):
    """Ask for a speed as the core does, and return the one at which the wheel would settle."""
    asked = targets(HOME, robot=bus.setup.robot)
    bus.write(asked._replace(kd=asked.kd + 0.05, feedforward=asked.feedforward + 0.05 * speed))
    line.settle()
    command = line.body.limited_commands()[4]
    return command["feedforward"] / command["kd"]


@both
def test_a_velocity_actuator_runs_on_the_servos_own_speed_loop(kind):
    table = TABLES[kind]
    with armed(kind, with_speed_wheel()) as (line, bus):
        servo = line.servos[4]
        assert servo.load(table.MODE) == 1
        assert bus.unstoppable() == (["wrist_roll"] if kind == "feetech" else [])
        assert wheel_speed(line, bus, -3.0) == pytest.approx(-3.0, abs=0.012)
        assert wheel_speed(line, bus, 15.0) == pytest.approx(15 if kind == "feetech" else 10.67, abs=0.012)
        line.body.velocity[4] = -10
        assert line.body.limited_commands()["torque"][4] == pytest.approx(1.0, abs=0.003)
        assert wheel_speed(line, bus, 0.0) == 0
        for _ in range(CHECK_READS):
            assert not bus.read().faults
        assert min(servo.written) >= table.TORQUE_ENABLE[0]


@pytest.mark.parametrize(("kind", "goal"), [("feetech", "GOAL_SPEED"), ("dynamixel", "GOAL_VELOCITY")])
def test_a_wheel_that_was_left_turning_is_stopped_before_it_is_given_its_strength(kind, goal):
    table = TABLES[kind]
    robot = with_speed_wheel()
    with our_servos(kind, robot) as line, open_bus(kind, line.address, robot) as bus:
        line.servos[4].store(table.TORQUE_ENABLE, 1)
        line.servos[4].store(getattr(table, goal), 400)
        bus.read()
        bus.prepare()
        line.settle()
        assert line.body.limited_commands()["torque"][4] == 0


@both
def test_a_write_that_only_follows_a_reading_repeats_no_goal(kind):
    with armed(kind, with_speed_wheel()) as (line, bus):
        asked = targets(HOME + 0.1, robot=bus.setup.robot)
        for is_refresh, is_repeated in ((False, False), (True, False), (False, True)):
            bus.write(asked._replace(is_refresh=is_refresh))
            line.settle()
            assert line.body.is_repeated[0] == is_repeated


@both
def test_what_cannot_work_is_refused_on_opening(kind):
    with our_servos(kind, baud=9600) as line, pytest.raises(InputError, match="Raise their baud"):
        open_bus(kind, line.address, baud=9600)
    with our_servos(kind) as line:
        line.servos[5].store(TABLES[kind].MODEL, 350)
        with pytest.raises(InputError, match=r"Servo 6 .* model 350"):
            open_bus(kind, line.address)
        line.servos[3].is_connected = False
        with pytest.raises(RigFault, match=r"Servo 4 \(joint 'wrist_flex'\) does not answer"):
            open_bus(kind, line.address)
    with pytest.raises(RigFault, match="Cannot open"):
        open_bus(kind, os.devnull)


def test_an_unplugged_adapter_is_a_fault_of_the_link():
    with our_servos("feetech") as line:
        bus = open_bus("feetech", line.address)
    with bus as opened, pytest.raises(RigFault, match=r"link on .* failed"):
        opened.read()


@pytest.mark.slow
@both
def test_a_scan_finds_the_baud_a_doubled_id_and_each_servos_state_and_writes_nothing(kind):
    with our_servos(kind, baud=bus_class(kind).family.bauds[1]) as line:
        servos = line.servos
        servos[2].store(servos[2].id_field, 2)
        servos[3].store(served_feetech.FIRMWARE_MINOR if kind == "feetech" else served_dynamixel.FIRMWARE, 9)
        servos[4].alarm = 0x20
        line.settle()
        scan = bus_class(kind).scan(line.address, BAUD)
    devices = {device.id: device for device in scan.devices}
    assert scan.baud == servos[0].baud and list(devices) == [1, 2, 4, 5, 6]
    assert [device.id for device in scan.devices if device.doubled] == [2]
    assert devices[4].firmware != devices[1].firmware == devices[6].firmware
    assert (devices[5].fault, devices[6].fault, devices[6].voltage) == (
        "an overload",
        "",
        servos[0].rated_voltage,
    )
    assert not any(servo.written for servo in servos)


def test_a_feetech_that_a_goal_switches_on_again_after_a_restart_is_still_named():
    with armed("feetech") as (line, bus):
        line.servos[4].restart()
        send(line, bus, HOME + 0.1)
        for _ in range(CHECK_READS):
            faults = bus.read().faults
        assert list(faults) == ["wrist_roll"] and not line.body.is_on[4]


@both
@pytest.mark.parametrize("lost_power", [True, False])
def test_a_servo_that_comes_back_is_sent_no_goal_from_before_it_fell(kind, lost_power):
    with our_servos(kind) as line, open_bus(kind, line.address, reply_timeout_s=0.2) as bus:
        bus.setup = replace(bus.setup, clock=lambda: line.body.time)
        arm(line, bus)
        servo = line.servos[1]
        servo.is_connected = False
        line.body.time += 1
        bus.read()
        if lost_power:
            servo.restart()
        line.body.position[1] += 1
        servo.written.clear()
        servo.is_connected = True
        send(line, bus, HOME)
        assert not servo.written
        readings = bus.read()
        commands = send(line, bus, readings.position)
        assert ("shoulder_lift" in readings.faults) == lost_power != line.body.is_on[1]
        assert abs(commands["torque"][1]) < 0.02


@pytest.mark.parametrize(("kind", "limit"), [("feetech", "TORQUE_LIMIT"), ("dynamixel", "GOAL_PWM")])
def test_a_servo_that_was_left_on_with_no_strength_does_not_leap_to_its_old_goal(kind, limit):
    table = TABLES[kind]
    with our_servos(kind) as line, open_bus(kind, line.address) as bus:
        for register, value in ((table.TORQUE_ENABLE, 1), (table.GOAL_POSITION, 3000)):
            line.servos[0].store(register, value)
        line.servos[0].store(getattr(table, limit), 0)
        bus.read()
        bus.prepare()
        line.settle()
        assert abs(line.body.limited_commands()["torque"][0]) < 0.02


@both
def test_a_joint_that_is_moved_past_its_servos_limit_after_the_checks_is_not_switched_on(kind):
    with our_servos(kind) as line, open_bus(kind, line.address) as bus:
        line.servos[0].store(TABLES[kind].MAX_POSITION, 2500)
        bus.read()
        bus.prepare()
        line.body.position[0] = 1.5
        with pytest.raises(RigFault, match=r"shoulder_pan.* would jump"):
            bus.enable(targets(bus.read().position, kp=0.0))
        line.settle()
        assert not line.body.is_on.any()
