"""What `firmware new` writes, built by real toolchains."""

import subprocess

import pytest
from firmware_bench import BOOT_ID, arm_spec, twelve_joints
from footprint import measure_footprint

from firmware_bridge.build import WARNINGS
from firmware_bridge.codec import Frame, FrameReader, Kind, encode
from firmware_bridge.description import DescriptionReader, check_device
from firmware_bridge.messages import FaultCause, Layout
from firmware_bridge.project import write_project

NAMES = ['a"); abort(); /*', "*/ ??/", "a\\", "膝1", "A", "%n\\0", "-", "+"]
# The rest of a board, for a program that reads its standard input and runs for 30 ticks.
MAIN = r"""
#include <stdio.h>
#include "src/dg_board.h"
static uint32_t now;
uint32_t board_micros(void) { return now; }
uint32_t board_boot_id(void) { return 0x11223344; }
size_t board_serial_read(uint8_t *bytes, size_t capacity) { return fread(bytes, 1, capacity, stdin); }
size_t board_serial_room(void) { return 7; }
void board_serial_write(const uint8_t *bytes, size_t count) { fwrite(bytes, 1, count, stdout); }
int main(void) {
    if (!dg_setup()) return 1;
    for (now = 1000; now <= 30000; now += 1000) dg_loop();
    return 0;
}
"""


@pytest.mark.parametrize("compiler", [("cc", "-std=c99"), ("c++", "-xc++", "-std=c++11")])
def test_names_stay_text_and_an_unfilled_board_refuses_to_arm(compiler, tmp_path):
    motor = {"mode": "torque", "torque_limit": 1e-5, "continuous_torque": 1e-6, "max_temperature": 0}
    joints = {name: {"range": (-1e10, 1 / 3)} for name in NAMES}
    sensors = {'"imu" é': {"kind": "gyro", "site": "s", "noise": 1}}
    spec = arm_spec(name=NAMES[0], joints=joints, actuators=dict.fromkeys(NAMES, motor), sensors=sensors)
    write_project(spec, tmp_path, "b")
    (tmp_path / "main.c").write_text(MAIN)
    sources = [*tmp_path.glob("*.c"), *tmp_path.glob("src/*.c")]
    subprocess.run([*compiler, *WARNINGS, "-Werror", *sources, "-o", tmp_path / "robot"], check=True)
    asked = encode(Frame(Kind.HELLO, 1, 0, 0)) + encode(Frame(Kind.ARM, 2, BOOT_ID, 1000, b"\x64"))
    frames = FrameReader().feed(subprocess.check_output(tmp_path / "robot", input=asked))
    *_, device = map(DescriptionReader().add, frames[:-1])
    check_device(device, spec)
    assert list(device.joints) == NAMES
    assert Layout(device, spec).unpack_state(frames[-1].payload, 0.0).fault == FaultCause.EMERGENCY_STOP


def test_the_cortex_m4_port_has_no_warning_and_twelve_joints_fit(tmp_path):
    footprint = measure_footprint(twelve_joints(), tmp_path)
    assert footprint["flash"] <= 16 * 1024 and footprint["ram"] <= 4 * 1024
    subprocess.run(["make", "cortex-m4", "EXTRA=-Werror"], cwd=tmp_path, check=True)


def test_it_builds_as_an_arduino_sketch(cli, tmp_path):
    assert cli("firmware", "new", "quadruped", "--out", tmp_path / "walker").code == 0
    (tmp_path / "walker/board.c").rename(tmp_path / "walker/board.cpp")
    (tmp_path / "build").mkdir()
    places = ["-hardware", "/usr/share/arduino/hardware", "-hardware", "/usr/share/arduino-builder"]
    places += ["-tools", "/usr/bin", "-build-path", tmp_path / "build"]
    board = ["-fqbn", "arduino:avr:mega:cpu=atmega2560"]
    board += ["-prefs", "compiler.cpp.extra_flags=-DDECIMAL_DIG=9"]  # Debian 12's own core lacks it
    subprocess.run(["arduino-builder", *places, *board, tmp_path / "walker/walker.ino"], check=True)
    assert (tmp_path / "build/walker.ino.hex").stat().st_size > 10_000


def test_writing_again_keeps_the_users_work(cli, tmp_path, bundle_path):
    assert cli("firmware", "new", "arm", "--out", tmp_path, "--json").json["robot"] == "arm"
    (tmp_path / "board.c").rename(tmp_path / "board.cpp")
    (tmp_path / "Makefile").write_text("mine")
    refused = cli("firmware", "new", bundle_path, "--out", tmp_path)
    assert refused.code == 2 and "--overwrite" in refused.err
    assert cli("firmware", "new", bundle_path, "--out", tmp_path, "--overwrite").code == 0
    assert "JOINT_POLE = 1" in (tmp_path / "src/dg_config.h").read_text()
    assert (tmp_path / "Makefile").read_text() == "mine" and not (tmp_path / "board.c").exists()
