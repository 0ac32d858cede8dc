<mujoco model="arm">
  <compiler angle="radian"/>
  <!-- By default a contact creeps under a steady load, and a policy learns to rely on that. -->
  <option cone="elliptic" impratio="100"/>
  <default>
    <geom type="capsule" contype="0" conaffinity="0" rgba="0.15 0.4 0.75 1"/>
    <joint axis="0 1 0"/>
  </default>
  <worldbody>
    <geom name="table" type="plane" size="0 0 1" conaffinity="1" friction="0.3" rgba="0.85 0.86 0.88 1"/>
    <geom type="cylinder" pos="0 0 0.04" size="0.06 0.04" rgba="0.25 0.28 0.32 1"/>
    <body name="turret" pos="0 0 0.08">
      <joint name="base" axis="0 0 1"/>
      <geom fromto="0 0 0 0 0 0.07" size="0.045" mass="0.8"/>
      <body name="upper_arm" pos="0 0 0.07">
        <joint name="shoulder"/>
        <geom fromto="0 0 0 0 0 0.28" size="0.03" mass="0.9"/>
        <body name="forearm" pos="0 0 0.28">
          <joint name="elbow"/>
          <geom fromto="0 0 0 0 0 0.14" size="0.026" mass="0.45"/>
          <body name="forearm_end" pos="0 0 0.14">
            <joint name="forearm_roll" axis="0 0 1"/>
            <geom fromto="0 0 0 0 0 0.12" size="0.022" mass="0.3"/>
            <body name="wrist" pos="0 0 0.12">
              <joint name="wrist_pitch"/>
              <geom fromto="0 0 0 0 0 0.05" size="0.022" mass="0.2"/>
              <body name="tool" pos="0 0 0.05">
                <joint name="wrist_roll" axis="0 0 1"/>
                <geom fromto="0 0 0 0 0 0.055" size="0.01" mass="0.1" rgba="0.25 0.28 0.32 1"/>
                <!-- A sprung tip, which gives 5 mm at 10 N. Nothing else touches the table. -->
                <body name="tip" pos="0 0 0.07">
                  <joint name="tip_spring" type="slide" axis="0 0 1" stiffness="2000" damping="8"/>
                  <geom type="sphere" size="0.012" mass="0.06" contype="1" friction="0.3" rgba="0.9 0.5 0.15 1"/>
                  <site name="tool"/>
                </body>
              </body>
            </body>
          </body>
        </body>
      </body>
    </body>
  </worldbody>
</mujoco>
