"""Servos on a pty that answer from a thread: ours on a body with no physics, or feetech-cli's."""

import select
import threading
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

import numpy as np

from firmware_bridge.buses.interface import BusTargets
from firmware_bridge.buses.kinds import BusPort, bus_class, bus_setup
from firmware_bridge.robot.robot_file import read_robot
from hil.rig.buses.bus_body import BusBody
from hil.rig.buses.servos.served_dynamixel import ServedDynamixel
from hil.rig.buses.servos.served_feetech import ServedFeetech
from hil.rig.wire import pty_wire

EXAMPLES = Path(__file__).parents[3] / "examples"
SO101 = read_robot(EXAMPLES / "so101/robot.toml")
BAUD = 1_000_000
SERVED = {"feetech": ServedFeetech, "dynamixel": ServedDynamixel}


def setup_of(kind, address, robot=SO101, baud=BAUD, reply_timeout_s=2.0):
    setup = bus_setup(bus_class(kind), BusPort(kind, address), baud, robot)
    return type(setup)(**vars(setup) | {"reply_timeout_s": reply_timeout_s})


def open_bus(kind, address, robot=SO101, **options):
    return closing(bus_class(kind)(setup_of(kind, address, robot, **options)))


def targets(goal, kp=None, torque=0.0, robot=SO101):
    """What the core asks at full gain, unless `kp` says otherwise."""
    full = [motor.kp for motor in robot.actuators.values()]
    goal = np.broadcast_to(np.float32(goal), len(full))
    kp = np.broadcast_to(np.float32(full if kp is None else kp), len(full))
    return BusTargets(goal, goal, kp, 0 * goal, 0 * goal, 0 * goal + np.float32(torque))


@contextmanager
def answering(descriptor, answer):
    """Call `answer` whenever bytes come. Yields a function that returns once none are waiting."""
    stop, lock = threading.Event(), threading.Lock()

    def serve():
        while not stop.is_set():
            if select.select([descriptor], [], [], 0.01)[0]:
                settle()

    def settle():
        with lock:
            answer()

    thread = threading.Thread(target=serve, daemon=True)
    thread.start()
    try:
        yield settle
    finally:
        stop.set()
        thread.join()


@contextmanager
def our_servos(kind, robot=SO101, baud=BAUD, **body_options):
    """Yields the `ServedBus`, with a `settle` that also runs one step."""
    body = BusBody(robot, **body_options)
    with ExitStack() as stack:
        line = stack.enter_context(closing(SERVED[kind](body, setup_of(kind, "pty", robot, baud))))
        settle = stack.enter_context(answering(line.descriptors()[0], line.answer))
        line.settle = lambda: (settle(), line.step())
        yield line


@contextmanager
def their_servos(ids):
    """Yields feetech-cli's `SimulatedBus`, with the pty's `address` and a `settle`."""
    from feetech_cli.simulator import build_demo_bus

    line = build_demo_bus(ids)
    waiting = bytearray()

    def answer():
        waiting.extend(wire.read())
        while len(waiting) >= 4 and len(waiting) >= 4 + waiting[3]:
            size = 4 + waiting[3]
            line.write(bytes(waiting[:size]))
            del waiting[:size]
            wire.write(line.read(4096))

    with pty_wire() as wire, answering(wire.descriptor, answer) as line.settle:
        line.address = wire.path
        yield line
