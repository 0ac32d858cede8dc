"""A reversed ankle. The ground's torque hides its forces, so only the way its foot lies can show it."""

import pytest
from diagnosing import against_approved
from toy_bundle import toy_bundle

from deploy.recording.reader import read_recording
from firmware_bridge.robot.spec import RobotSpec
from hil.faults.catalogue import parse_fault
from hil.rig.station import Station
from sim_train.world.scene import Scene

LEG = """
<body name="{side}_leg" pos="0 {y} 0">
  <joint name="{side}_hip"/>
  <geom type="capsule" fromto="0 0 0 0 0 -0.4" size="0.02" mass="1"/>
  <body name="{side}_foot" pos="0 0 -0.4">
    <joint name="{side}_ankle"/>
    <geom type="box" pos="0 0 -0.02" size="0.1 0.05 0.01" mass="0.3" contype="1"/>
    <site name="{side}_sole" pos="0 0 -0.03"/>
  </body>
</body>"""
MJCF = f"""
<mujoco>
  <compiler angle="radian"/>
  <default><geom contype="0" conaffinity="0"/><joint axis="1 0 0" armature="0.01"/></default>
  <worldbody>
    <geom name="floor" type="plane" size="0 0 1" conaffinity="1"/>
    <body name="torso" pos="0 0 0.428">
      <freejoint/>
      <geom type="box" size="0.05 0.15 0.05" mass="6"/>
      <site name="imu"/>
      {LEG.format(side="left", y=0.15)}
      {LEG.format(side="right", y=-0.15)}
    </body>
  </worldbody>
</mujoco>"""
HOME = {"left_hip": 0.1, "left_ankle": -0.1, "right_hip": -0.1, "right_ankle": 0.1}
HIP = {"mode": "position", "kp": 200.0, "kd": 4.0, "torque_limit": 50.0}
ANKLE = {"mode": "position", "kp": 1.0, "kd": 0.1, "torque_limit": 5.0}
BIPED = {
    "name": "biped",
    "model": "biped.xml",
    "rate": 50,
    "feet": ["left_sole", "right_sole"],
    "joints": {name: {"home": home, "range": [-1, 1], "noise": 0.001} for name, home in HOME.items()},
    "actuators": {name: HIP if "hip" in name else ANKLE for name in HOME},
    "sensors": {
        "orientation": {"kind": "orientation", "site": "imu", "noise": 0.003},
        "gyro": {"kind": "gyro", "site": "imu", "noise": 0.02},
    },
}


@pytest.mark.parametrize("faults", [[], ["joint_sign=left_ankle"]])
def test_a_reversed_ankle_is_named_from_its_sole(tmp_path, faults):
    scene = Scene(robot=RobotSpec.model_validate(BIPED), mjcf=MJCF)
    lean = [0.001, -0.001] * 2
    toy = toy_bundle(scene.robot, offset=[*HOME.values()], slope=lean, starts=[HOME], steps=150, scene=scene)

    def episodes(faults, seed):
        path = tmp_path / f"{seed}.mcap"
        Station("mujoco", [*map(parse_fault, faults)]).record(toy, path, 1, seed=seed)
        return read_recording(path).episodes

    causes = against_approved(scene, episodes(faults, seed=1), episodes([], seed=0)).causes
    assert [str(cause.fault) for cause in causes] == faults
    assert all("A foot that stands then rocks" in cause.evidence for cause in causes)
