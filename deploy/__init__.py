"""What runs on the robot: bundle, inference engine, control loop, safety layer and recorder."""

from deploy.bundle import Bundle, read_bundle
from deploy.recording import Recording, read_recording
from deploy.session import run_on_port
from deploy.steering import Steering
from firmware_bridge.calibration import read_calibration

__all__ = [
    "Bundle",
    "Recording",
    "Steering",
    "read_bundle",
    "read_calibration",
    "read_recording",
    "run_on_port",
]
