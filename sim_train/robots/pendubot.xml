<mujoco model="pendubot">
  <!-- Angles are zero when hanging, and the elbow's is relative. The published inertias are about the
       joints, so m r^2 is taken off them here. -->
  <default>
    <geom type="capsule" size="0.012" contype="0" conaffinity="0"/>
    <joint axis="0 1 0"/>
  </default>
  <worldbody>
    <geom type="cylinder" pos="0 0.04 0" size="0.045 0.02" zaxis="0 1 0" rgba="0.25 0.28 0.32 1"/>
    <body name="upper">
      <joint name="shoulder"/>
      <inertial pos="0 0 -0.2" mass="0.52346" diaginertia="0.0109488 0.0109488 0.0005"/>
      <geom fromto="0 0 0 0 0 -0.2" rgba="0.15 0.4 0.75 1"/>
      <body name="lower" pos="0 0 -0.2">
        <joint name="elbow"/>
        <inertial pos="0 0 -0.255693" mass="0.625568" diaginertia="0.00997089 0.00997089 0.0005"/>
        <geom fromto="0 -0.025 0 0 -0.025 -0.3" rgba="0.9 0.5 0.15 1"/>
        <site name="tip" pos="0 0 -0.3"/>
      </body>
    </body>
  </worldbody>
</mujoco>
