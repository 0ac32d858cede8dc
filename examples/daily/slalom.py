"""Walks the quadruped through a slalom: python slalom.py policy.dgate PORT [CALIBRATION]"""

import math
import sys
from pathlib import Path

from deploy import Steering, read_bundle, read_calibration, run_on_port


def slalom(steering: Steering) -> None:
    while steering.wait(0.1) and steering.time < 10:
        steering.set(forward=0.5, turning=0.8 * math.sin(steering.time))


bundle, port, *calibration = sys.argv[1:]
run_on_port(
    read_bundle(Path(bundle)),
    port,
    calibration=read_calibration(Path(calibration[0])) if calibration else None,
    steer=slalom,
)
