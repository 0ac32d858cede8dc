"""A velocity actuator on a servo and on a CAN drive, through the bridge, on a body with physics."""

import numpy as np
import pytest

from deploy.bringup.calibrate.procedure import calibrate_on_port
from deploy.robots.connect import connect
from deploy.safety import SafetyLayer
from firmware_bridge.protocol.port import DEFAULT_BAUD
from firmware_bridge.robot.calibration import Calibration
from firmware_bridge.robot.robot_file import read_robot

MODEL = """<mujoco><worldbody><body name="wheel"><joint name="wheel"/>
<inertial pos="0 0 0" mass="1" diaginertia=".02 .02 .02"/></body></worldbody></mujoco>"""
ROBOT = """name = "wheel"
model = "wheel.xml"
safe_state = "damp"
watchdog = 2.0
joints.wheel = {}
actuators.wheel = { mode = "velocity", kd = 0.5, torque_limit = 1.5 }
"""


@pytest.mark.parametrize("kind", ["feetech", "damiao"])
def test_a_reversed_wheel_reaches_its_speed_and_stops_when_disarmed(kind, spawn, tmp_path):
    (tmp_path / "wheel.xml").write_text(MODEL)
    file = tmp_path / "robot.toml"
    file.write_text(ROBOT)
    spec = read_robot(file)
    server = spawn("hil", "serve", file, "--port", f"{kind}:pty", "--fault", "joint_sign=wheel")
    port = server.stdout.readline().strip()
    calibration = Calibration(
        robot="wheel",
        joints={"wheel": {"scale": -1, "velocity_scale": -1}},
        accept_unstoppable=("wheel",),
    )
    out = tmp_path / "wheel.toml"
    calibration = calibrate_on_port(
        spec, port, out, start=calibration, parts=["motors"], notify=print
    ).calibration
    assert calibration.joints["wheel"].motor_sign == -1 and not calibration.unfinished
    with connect(spec, port, DEFAULT_BAUD, calibration=calibration) as robot:
        robot.calibrate(calibration)
        safety = SafetyLayer(robot)
        with safety.armed():
            for speed in (2.0, -5.0):  # kd times the second is past the torque limit
                for _ in range(40):
                    safety.send(np.float32([speed]))
                    state = safety.read()
                assert state.sensors["joint_vel"][0] == pytest.approx(speed, abs=0.05)
        speeds = [safety.read().sensors["joint_vel"][0] for _ in range(25)]
        assert speeds[-1] == pytest.approx(0, abs=0.05)
        safety.release()
