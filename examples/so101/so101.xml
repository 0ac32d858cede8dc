<mujoco model="so101">
  <!-- A stick figure of the SO-101 follower arm. At zero, the middle of each calibrated range, the upper arm
       stands up and the forearm points along x. Lengths, masses and ranges are rounded from the figures that
       TheRobotStudio publishes (github.com/TheRobotStudio/SO-ARM100). Nothing collides. -->
  <compiler angle="radian"/>
  <default>
    <geom type="capsule" size="0.016" contype="0" conaffinity="0" rgba="0.9 0.5 0.15 1"/>
    <joint axis="0 1 0"/>
  </default>
  <worldbody>
    <geom type="box" pos="0.015 0 0.03" size="0.045 0.04 0.03" rgba="0.25 0.28 0.32 1"/>
    <body name="turret" pos="0.039 0 0.062">
      <joint name="shoulder_pan" axis="0 0 -1" range="-1.92 1.92"/>
      <inertial pos="0.031 0 0.025" mass="0.1" diaginertia="8.4e-5 8.1e-5 2.4e-5"/>
      <geom fromto="0 0 0 0.03 0 0.054"/>
      <body name="upper_arm" pos="0.03 0 0.054">
        <joint name="shoulder_lift" range="-1.75 1.75"/>
        <inertial pos="0.008 0 0.09" mass="0.103" diaginertia="1.5e-4 1.4e-4 4e-5"/>
        <geom fromto="0 0 0 0.028 0 0.113"/>
        <body name="forearm" pos="0.028 0 0.113">
          <joint name="elbow_flex" range="-1.69 1.69"/>
          <inertial pos="0.098 0 0.003" mass="0.104" diaginertia="3e-5 1.5e-4 1.6e-4"/>
          <geom fromto="0 0 0 0.135 0 0.005"/>
          <body name="wrist" pos="0.135 0 0.005">
            <joint name="wrist_flex" range="-1.66 1.66"/>
            <inertial pos="0.039 0.01 0" mass="0.079" diaginertia="2.5e-5 2.1e-5 3.7e-5"/>
            <geom fromto="0 0 0 0.061 0 0"/>
            <body name="hand" pos="0.061 0 0">
              <joint name="wrist_roll" axis="-1 0 0" range="-2.74 2.84"/>
              <inertial pos="0.025 0 0" mass="0.087" diaginertia="3.5e-5 4.3e-5 2.8e-5"/>
              <geom fromto="0 0 0 0.098 0 -0.008" size="0.009"/>
              <site name="tool" pos="0.098 0 -0.008"/>
              <body name="jaw" pos="0.023 0 0.021">
                <joint name="gripper" axis="0 -1 0" range="-0.17 2.2"/>
                <inertial pos="0.03 0 -0.002" mass="0.012" diaginertia="2e-6 5.3e-6 6.6e-6"/>
                <geom fromto="0 0 0 0.075 0 -0.012" size="0.006" rgba="0.25 0.28 0.32 1"/>
              </body>
            </body>
          </body>
        </body>
      </body>
    </body>
  </worldbody>
</mujoco>
