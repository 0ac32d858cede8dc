"""One read and one write of six servos: Driftgate's driver beside each vendor's SDK, on the same pty.

Simulated servos answer from another process. A pty has no bit rate, so the wire's time is not in the figures.
"""

import argparse
import multiprocessing
import select
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from functools import partial
from multiprocessing.connection import Connection
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

import dynamixel_sdk
import numpy as np
import scservo_sdk

from benchmarks.support.harness import Benchmark
from firmware_bridge.buses.interface import BusSetup, BusTargets
from firmware_bridge.buses.kinds import BusPort, bus_class, bus_setup
from firmware_bridge.protocol.port import DEFAULT_BAUD
from firmware_bridge.robot.robot_file import read_robot
from hil.rig.buses.bus_body import BusBody
from hil.rig.buses.served_bus import SERVED_BUSES

ROBOT = read_robot(Path(__file__).parents[2] / "examples/so101/robot.toml")
IDS = range(1, 7)
ROUNDS = 10  # in each, every driver takes a turn, so that a change in the machine's load falls on all

Tick = Callable[[], bool]  # one read and one write; it returns whether every servo answered


def setup_of(kind: str, address: str) -> BusSetup:
    """The SO-101's setup on this bus."""
    return bus_setup(bus_class(kind), BusPort(kind, address), DEFAULT_BAUD, ROBOT)


def serve(kind: str, parent: Connection) -> None:
    """Answer as six servos until the parent writes."""
    with closing(resolve_name(SERVED_BUSES[kind])(BusBody(ROBOT), setup_of(kind, "pty"))) as servos:
        parent.send(servos.address)
        while parent not in select.select([parent, *servos.descriptors()], [], [])[0]:
            servos.answer()


@contextmanager
def driftgate(kind: str, address: str) -> Iterator[Tick]:
    """Our driver, armed. Its tick also converts to SI units, and reads the servos' settings back in turn."""
    with closing(bus_class(kind)(setup_of(kind, address))) as bus:
        goal = np.array(bus.read().position, np.float32)
        kp = np.array([motor.kp for motor in ROBOT.actuators.values()], np.float32)
        targets = BusTargets(goal, goal, kp, 0 * kp, 0 * kp, 0 * kp)
        bus.prepare()
        bus.enable(targets)

        def tick() -> bool:
            readings = bus.read()
            bus.write(targets)
            return not np.isnan(readings.position).any()

        yield tick


@contextmanager
def vendor(kind: str, address: str, registers: list[tuple[int, int]]) -> Iterator[Tick]:
    """The vendor's SDK, as its examples use it. It reads `registers`, each an address and a size."""
    start = registers[0][0]
    size = sum(registers[-1]) - start
    if kind == "feetech":
        port = scservo_sdk.PortHandler(address)
        protocol = scservo_sdk.sms_sts(port)
        reader = scservo_sdk.GroupSyncRead(protocol, start, size)
        writer = scservo_sdk.GroupSyncWrite(protocol, 42, 2)
    else:
        port = dynamixel_sdk.PortHandler(address)
        protocol = dynamixel_sdk.PacketHandler(2.0)
        reader = dynamixel_sdk.GroupSyncRead(port, protocol, start, size)
        writer = dynamixel_sdk.GroupSyncWrite(port, protocol, 116, 4)
    port.setBaudRate(DEFAULT_BAUD)
    for servo_id in IDS:
        reader.addParam(servo_id)

    def tick() -> bool:
        if reader.txRxPacket() != 0:
            return False
        writer.clearParam()
        for servo_id in IDS:
            for register in registers:
                reader.getData(servo_id, *register)
            writer.addParam(servo_id, list((2048).to_bytes(writer.data_length, "little")))
        return writer.txPacket() == 0

    try:
        yield tick
    finally:
        port.closePort()


def measure(kind: str, ticks: int) -> dict[str, Any]:
    """Time each driver's ticks on one bus, in microseconds."""
    if kind == "feetech":
        position = [(56, 2)]
        everything = [(56, 2), (58, 2), (60, 2), (62, 1), (63, 1)]
    else:
        position = [(132, 4)]
        everything = [(124, 2), (128, 4), (132, 4), (144, 2), (146, 1)]
    drivers = {
        "driftgate": driftgate,
        "vendor": partial(vendor, registers=everything),
        "vendor_position_only": partial(vendor, registers=position),
    }
    ours, theirs = multiprocessing.Pipe()
    server = multiprocessing.Process(target=serve, args=(kind, theirs), daemon=True)
    server.start()
    address = ours.recv()
    times: dict[str, list[tuple[float, float]]] = {name: [] for name in drivers}
    for _ in range(ROUNDS):
        for name, driver in drivers.items():
            with driver(kind, address) as tick:
                times[name] += time_ticks(tick, ticks // ROUNDS)
    ours.send(None)
    server.join()
    result: dict[str, Any] = {}
    for name, samples in times.items():
        wall, processor = 1e6 * np.array(samples).T
        result[name] = {
            "answered_ticks": len(samples),
            "median_us": round(float(np.median(wall))),
            "mean_us": round(float(wall.mean())),
            "mean_processor_us": round(float(processor.mean())),
        }
    return result | {"time_ratio": round(result["driftgate"]["median_us"] / result["vendor"]["median_us"], 3)}


def time_ticks(tick: Tick, count: int) -> list[tuple[float, float]]:
    """The wall and processor seconds of each tick in which every servo answered."""
    samples = []
    for _ in range(count):
        time.sleep(0.001)  # for the servos to take the last write, as they would between two ticks
        processor = time.process_time()
        wall = time.perf_counter()
        if tick():
            samples.append((time.perf_counter() - wall, time.process_time() - processor))
    return samples


def main() -> None:
    """Measure both buses."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ticks", type=int, default=3000, help="of each driver, on each bus")
    benchmark = Benchmark("servo_tick", parser)
    ticks = max(ROUNDS, benchmark.options.ticks)
    kinds = ("feetech", "dynamixel")
    benchmark.finish({kind: benchmark.step(kind, partial(measure, kind, ticks)) for kind in kinds})


if __name__ == "__main__":
    main()
