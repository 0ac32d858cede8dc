<?xml version="1.0"?>
<!-- A small arm for docs/tutorial.md. Like most URDFs, it names a mesh that does not come with it. -->
<robot name="desk_arm">
  <link name="base">
    <inertial><origin xyz="0 0 0.02"/><mass value="0.5"/><inertia ixx="4e-4" iyy="4e-4" izz="6e-4" ixy="0" ixz="0" iyz="0"/></inertial>
    <collision><geometry><mesh filename="package://desk_arm/meshes/base.stl"/></geometry></collision>
  </link>
  <link name="turret">
    <inertial><origin xyz="0 0 0.03"/><mass value="0.2"/><inertia ixx="1e-4" iyy="1e-4" izz="8e-5" ixy="0" ixz="0" iyz="0"/></inertial>
  </link>
  <link name="upper_arm">
    <inertial><origin xyz="0 0 0.1"/><mass value="0.25"/><inertia ixx="9e-4" iyy="9e-4" izz="4e-5" ixy="0" ixz="0" iyz="0"/></inertial>
  </link>
  <link name="forearm">
    <inertial><origin xyz="0.09 0 0"/><mass value="0.15"/><inertia ixx="2e-5" iyy="5e-4" izz="5e-4" ixy="0" ixz="0" iyz="0"/></inertial>
  </link>
  <link name="tool_tip"/>
  <joint name="pan" type="revolute">
    <parent link="base"/><child link="turret"/><origin xyz="0 0 0.04"/><axis xyz="0 0 1"/>
    <limit lower="-2.5" upper="2.5" effort="4" velocity="8"/>
  </joint>
  <joint name="shoulder" type="revolute">
    <parent link="turret"/><child link="upper_arm"/><origin xyz="0 0 0.06"/><axis xyz="0 1 0"/>
    <limit lower="-1.5" upper="1.5" effort="4" velocity="8"/>
  </joint>
  <joint name="elbow" type="revolute">
    <parent link="upper_arm"/><child link="forearm"/><origin xyz="0 0 0.2"/><axis xyz="0 1 0"/>
    <limit lower="-1.4" upper="1.4" effort="4" velocity="8"/>
  </joint>
  <joint name="tip" type="fixed">
    <parent link="forearm"/><child link="tool_tip"/><origin xyz="0.2 0 0"/>
  </joint>
</robot>
