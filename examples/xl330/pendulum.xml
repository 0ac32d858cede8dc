<mujoco model="xl330">
  <!-- A weight of 0.49 kg, 0.1 m from a servo's shaft. Zero hangs down. -->
  <worldbody>
    <geom type="box" pos="0 0.02 0" size="0.01 0.013 0.017" contype="0" conaffinity="0"/>
    <body name="weight">
      <joint name="servo" axis="0 1 0"/>
      <geom type="sphere" pos="0 0 -0.1" size="0.025" mass="0.49" contype="0" conaffinity="0" rgba="0.9 0.5 0.15 1"/>
    </body>
  </worldbody>
</mujoco>
