<mujoco model="cartpole">
  <default>
    <geom contype="0" conaffinity="0"/>
  </default>
  <worldbody>
    <light pos="0 -2 3" dir="0 0.6 -1" directional="true"/>
    <geom name="rail" type="capsule" fromto="-1.1 0.06 1 1.1 0.06 1" size="0.012" rgba="0.6 0.6 0.65 1"/>
    <body name="cart" pos="0 0 1">
      <joint name="cart" type="slide" axis="1 0 0" range="-1 1"/>
      <geom type="box" size="0.08 0.04 0.035" mass="0.7" rgba="0.15 0.4 0.75 1"/>
      <body name="pole" pos="0 -0.055 0">
        <!-- Zero is upright. -->
        <joint name="pole" axis="0 1 0"/>
        <geom type="capsule" fromto="0 0 0 0 0 0.6" size="0.01" mass="0.15" rgba="0.9 0.5 0.15 1"/>
      </body>
    </body>
  </worldbody>
</mujoco>
