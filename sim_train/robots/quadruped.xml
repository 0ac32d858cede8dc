<mujoco model="quadruped">
  <compiler angle="radian"/>
  <option cone="pyramidal" iterations="10" ls_iterations="20" tolerance="1e-5"/>
  <default>
    <!-- Only the feet touch the floor: a fall is told from the trunk's tilt and height. -->
    <geom contype="0" conaffinity="0" rgba="0.25 0.28 0.32 1"/>
    <joint axis="0 1 0"/>
    <default class="hip"><joint axis="1 0 0"/><geom type="cylinder" size="0.045 0.025" zaxis="0 1 0" mass="0.7"/></default>
    <default class="thigh"><geom type="capsule" fromto="0 0 0 0 0 -0.21" size="0.02" mass="0.3"/></default>
    <default class="knee_motor"><geom type="cylinder" size="0.045 0.02" zaxis="0 1 0" mass="0.85"/></default>
    <default class="calf"><geom type="capsule" fromto="0 0 0 0 0 -0.21" size="0.012" mass="0.16"/></default>
    <default class="foot">
      <geom pos="0 0 -0.21" size="0.022" mass="0.05" contype="1" friction="0.8" rgba="0.9 0.5 0.15 1"/>
      <site pos="0 0 -0.21"/>
    </default>
  </default>
  <worldbody>
    <geom name="floor" type="plane" size="0 0 1" conaffinity="1" friction="0.8" rgba="0.85 0.86 0.88 1"/>
    <body name="trunk" pos="0 0 0.316">
      <freejoint/>
      <geom type="box" size="0.2 0.06 0.055" mass="6.8" rgba="0.15 0.4 0.75 1"/>
      <site name="imu"/>
      <body name="front_left_hip" pos="0.19 0.05 0">
        <joint name="front_left_hip" class="hip"/><geom class="hip" pos="0 0.03 0"/>
        <body name="front_left_thigh" pos="0 0.09 0">
          <joint name="front_left_thigh"/><geom class="thigh"/><geom class="knee_motor"/>
          <body name="front_left_calf" pos="0 0 -0.21">
            <joint name="front_left_calf"/><geom class="calf"/><geom class="foot"/><site name="front_left_foot" class="foot"/>
          </body>
        </body>
      </body>
      <body name="front_right_hip" pos="0.19 -0.05 0">
        <joint name="front_right_hip" class="hip"/><geom class="hip" pos="0 -0.03 0"/>
        <body name="front_right_thigh" pos="0 -0.09 0">
          <joint name="front_right_thigh"/><geom class="thigh"/><geom class="knee_motor"/>
          <body name="front_right_calf" pos="0 0 -0.21">
            <joint name="front_right_calf"/><geom class="calf"/><geom class="foot"/><site name="front_right_foot" class="foot"/>
          </body>
        </body>
      </body>
      <body name="rear_left_hip" pos="-0.19 0.05 0">
        <joint name="rear_left_hip" class="hip"/><geom class="hip" pos="0 0.03 0"/>
        <body name="rear_left_thigh" pos="0 0.09 0">
          <joint name="rear_left_thigh"/><geom class="thigh"/><geom class="knee_motor"/>
          <body name="rear_left_calf" pos="0 0 -0.21">
            <joint name="rear_left_calf"/><geom class="calf"/><geom class="foot"/><site name="rear_left_foot" class="foot"/>
          </body>
        </body>
      </body>
      <body name="rear_right_hip" pos="-0.19 -0.05 0">
        <joint name="rear_right_hip" class="hip"/><geom class="hip" pos="0 -0.03 0"/>
        <body name="rear_right_thigh" pos="0 -0.09 0">
          <joint name="rear_right_thigh"/><geom class="thigh"/><geom class="knee_motor"/>
          <body name="rear_right_calf" pos="0 0 -0.21">
            <joint name="rear_right_calf"/><geom class="calf"/><geom class="foot"/><site name="rear_right_foot" class="foot"/>
          </body>
        </body>
      </body>
    </body>
  </worldbody>
</mujoco>
