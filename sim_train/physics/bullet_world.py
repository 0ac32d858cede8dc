"""One robot in its own PyBullet world, set up to mean what the MuJoCo model means."""

import os
import tempfile
import weakref
from itertools import combinations
from pathlib import Path
from typing import Any

import mujoco
import numpy as np

from sim_train.physics.bullet_couplings import add_couplings
from sim_train.physics.bullet_frames import compose, conjugate, from_xyzw, rotate, to_xyzw
from sim_train.physics.bullet_objects import Objects
from sim_train.physics.bullet_urdf import GEAR, SURFACES, Urdf, colliding_geoms, may_touch
from sim_train.world.ground import field_triangles
from sim_train.world.model import Model

_BASE = -1  # PyBullet's index of a body's root link
_JOINT_NAME = 1  # its place in what getJointInfo gives
_LINK_NAME = 12  # likewise
_MAX_JOINT_SPEED = 1e3  # rad/s; Bullet's default of 100 would hold back a geared rotor
_MAX_GEAR_FORCE = 1e9  # so large that a gear never slips
# The solver stops sooner once it has converged. Bullet's default of 50 is too few for a light link between a
# heavy rotor and the ground: the gear of a humanoid's ankle then slips by as much as the ankle turns.
_MAX_SOLVER_ITERATIONS = 500


def _import_quietly() -> Any:
    """PyBullet prints its build time from C when it is imported."""
    stderr = os.dup(2)
    try:
        with Path(os.devnull).open("w") as nowhere:
            os.dup2(nowhere.fileno(), 2)
            import pybullet
    finally:
        os.dup2(stderr, 2)
        os.close(stderr)
    return pybullet


pb = _import_quietly()


class World:
    """A PyBullet client that holds one robot and its scenery.

    Arguments and results have a value for each joint of the robot file, in its order. Inside, arrays cover
    every hinge and slide of the model, including those that the file leaves alone.

    Attributes:
        client: The keyword that directs a PyBullet call to this world.
        robot: PyBullet's id of the robot.
        links: PyBullet's link index of each of the robot's bodies.
        objects: The scene's loose objects.
    """

    def __init__(self, model: Model, urdf: Urdf) -> None:
        self._model = model
        self._meshes = urdf.meshes
        mj = model.mj
        client_id = pb.connect(pb.DIRECT)
        weakref.finalize(self, pb.disconnect, client_id)
        self.client = {"physicsClientId": client_id}
        pb.setGravity(*mj.opt.gravity, **self.client)
        pb.setPhysicsEngineParameter(
            fixedTimeStep=mj.opt.timestep,
            numSolverIterations=_MAX_SOLVER_ITERATIONS,
            deterministicOverlappingPairs=1,
            enableFileCaching=0,
            **self.client,
        )
        fixed = colliding_geoms(model.world, 0)
        self._scenery = [
            self._surface(geom) for geom in fixed if mujoco.mjtGeom(model.world.geom_type[geom]) in SURFACES
        ]
        self.objects = Objects(pb, self.client, model.scene.objects)
        if urdf.scenery:
            self._scenery.append(self._load(urdf.scenery, fixed=True))
        self.robot = self._load(urdf.robot, fixed=not model.floating)
        bodies = [self.robot]
        if urdf.rotors:
            bodies.append(self._load(urdf.rotors, fixed=True))
        links = self._indices_by_name(self.robot, _LINK_NAME)
        self.links = [links.get(f"body{body}", _BASE) for body in range(mj.nbody)]

        joint_ids = np.arange(int(model.floating), mj.njnt)  # all but a free joint
        self._dof_index = mj.jnt_dofadr[joint_ids]
        self._qpos_index = mj.jnt_qposadr[joint_ids]
        self._stiffness = mj.jnt_stiffness[joint_ids]
        self._has_springs = bool(self._stiffness.any())
        self._spring_rest = mj.qpos_spring[self._qpos_index]
        self._reference = mj.qpos0[self._qpos_index]  # where Bullet's joints are at zero
        self._listed = model.joint_ids - int(model.floating)  # the robot file's joints, among all
        self._driven = self._listed[model.actuated]
        self._damping = mj.dof_damping[self._dof_index]
        self._position = np.zeros(len(joint_ids))
        self._velocity = np.zeros(len(joint_ids))

        self._connect_motors(bodies, joint_ids)
        free_joint = [_BASE] if model.floating else []
        add_couplings(pb, self.client, mj, self.robot, self.links, free_joint + self._joints)
        for body in bodies:
            self._remove_default_drag(body)
        for body in self._scenery:
            pb.changeDynamics(body, _BASE, lateralFriction=1.0, **self.client)  # Bullet multiplies both sides
        self._filter_contacts()

    def configure(self, mass: np.ndarray, friction: np.ndarray, damping: np.ndarray, contact: float) -> None:
        """Make this one sampled robot.

        Args:
            mass: A factor on each body's mass and inertia.
            friction: Each joint's dry friction, in N m.
            damping: A factor on each joint's damping.
            contact: A factor on the sliding friction of every contact.
        """
        mj = self._model.world
        for body, factor in enumerate(mass, start=1):
            geoms = colliding_geoms(mj, body) + colliding_geoms(mj, 0)
            sliding = mj.geom_friction[geoms, 0].max(initial=0)  # MuJoCo takes the larger of the two sides
            settings = {"lateralFriction": sliding * contact}
            if mj.body_mass[body] > 0:
                settings["mass"] = mj.body_mass[body] * factor
                settings["localInertiaDiagonal"] = list(mj.body_inertia[body] * factor)
            pb.changeDynamics(self.robot, self.links[body], **settings, **self.client)
        self._damping = mj.dof_damping[self._dof_index]
        self._damping[self._listed] *= damping
        self.set_friction(friction)

    def set_friction(self, friction: np.ndarray) -> None:
        """Set each joint's dry friction, in N m."""
        dry = self._model.mj.dof_frictionloss[self._dof_index]
        dry[self._listed] = friction
        # A velocity motor held at zero with a bounded force is dry friction, and replaces the default motor.
        self._set_motors(pb.VELOCITY_CONTROL, dry)

    def address(self, body: int) -> tuple[int, int]:
        """Give PyBullet's body and link for one of MuJoCo's bodies."""
        if body < len(self.links):
            return self.robot, self.links[body]
        return self.objects.bodies[body - len(self.links)], _BASE

    def place(self, position: np.ndarray, velocity: np.ndarray, displacement: np.ndarray) -> None:
        """Set the joints' positions and velocities, and put a floating base this far from its home."""
        model = self._model
        if model.floating:  # Bullet places a body by its inertial frame
            base_orientation = model.home[3:7]
            centre = model.home[:3] + displacement + rotate(base_orientation, model.mj.body_ipos[1])
            axes = compose(base_orientation, model.mj.body_iquat[1])
            pb.resetBasePositionAndOrientation(self.robot, centre, to_xyzw(axes), **self.client)
        self._position[:] = model.home[self._qpos_index]
        self._position[self._listed] = position
        self._velocity[:] = 0
        self._velocity[self._listed] = velocity
        if model.couplings:
            qpos = self.pose()
            qvel = np.zeros(model.mj.nv)
            qvel[self._dof_index] = self._velocity
            model.couplings.follow(qpos[None], qvel[None])
            self._position[:] = qpos[self._qpos_index]
            self._velocity[:] = qvel[self._dof_index]
        self._write_joints()

    def push(self, joints: np.ndarray, base: np.ndarray) -> None:
        """Add to the joints' velocities, and to a floating base's along x and y."""
        if joints.any():
            self._velocity[self._listed] += joints
            self._write_joints()
        if self._model.floating and base.any():
            linear, angular = pb.getBaseVelocity(self.robot, **self.client)
            pb.resetBaseVelocity(self.robot, list(np.add(linear, (*base, 0))), angular, **self.client)

    def step(self, torque: np.ndarray) -> None:
        """Advance one physics step under each motor's `torque`, and the joints' own springs and dampers."""
        forces = -self._damping * self._velocity
        if self._has_springs:
            forces -= self._stiffness * (self._position - self._spring_rest)
        forces[self._driven] += torque
        self._set_motors(pb.TORQUE_CONTROL, forces)
        pb.stepSimulation(**self.client)
        states = pb.getJointStates(self.robot, self._joints, **self.client)
        self._position[:], self._velocity[:], _, _ = zip(*states, strict=True)
        self._position += self._reference

    def joints(self) -> tuple[np.ndarray, np.ndarray]:
        """Give the joints' positions and velocities."""
        return self._position[self._listed], self._velocity[self._listed]

    def pose(self) -> np.ndarray:
        """Give the robot's own `qpos` in MuJoCo's layout."""
        mj = self._model.mj
        qpos = self._model.home.copy()
        qpos[self._qpos_index] = self._position
        if self._model.floating:
            centre, axes = pb.getBasePositionAndOrientation(self.robot, **self.client)
            qpos[3:7] = compose(from_xyzw(axes), conjugate(mj.body_iquat[1]))
            qpos[:3] = centre - rotate(qpos[3:7], mj.body_ipos[1])
        return qpos

    def _indices_by_name(self, body: int, name_field: int) -> dict[str, int]:
        """In PyBullet a joint and its child link share one index."""
        indices = {}
        for index in range(pb.getNumJoints(body, **self.client)):
            info = pb.getJointInfo(body, index, **self.client)
            indices[info[name_field].decode()] = index
        return indices

    def _connect_motors(self, bodies: list[int], joint_ids: np.ndarray) -> None:
        """Torque goes to a joint's rotor, if it has one: on a light link the solver would converge slowly."""
        addresses = {}  # PyBullet's body and joint, by name
        for body in bodies:
            for name, index in self._indices_by_name(body, _JOINT_NAME).items():
                addresses[name] = (body, index)
        self._joints = [addresses[f"joint{joint}"][1] for joint in joint_ids]
        self._motors = [addresses.get(f"rotor{joint}", addresses[f"joint{joint}"]) for joint in joint_ids]
        self._gears = np.array([GEAR if f"rotor{joint}" in addresses else 1.0 for joint in joint_ids])
        for joint, motor in zip(self._joints, self._motors, strict=True):
            if motor != (self.robot, joint):
                self._gear(joint, *motor)
        owners, indices = np.transpose(self._motors)
        self._motors_by_body = [
            (body, owners == body, indices[owners == body].tolist()) for body in bodies if body in owners
        ]

    def _remove_default_drag(self, body: int) -> None:
        top_speed = _MAX_JOINT_SPEED * GEAR
        for link in range(_BASE, pb.getNumJoints(body, **self.client)):
            pb.changeDynamics(
                body, link, linearDamping=0, angularDamping=0, maxJointVelocity=top_speed, **self.client
            )

    def _set_motors(self, mode: int, joint_forces: np.ndarray) -> None:
        forces = joint_forces / self._gears
        for body, on_body, motors in self._motors_by_body:
            pb.setJointMotorControlArray(body, motors, mode, forces=forces[on_body].tolist(), **self.client)

    def _write_joints(self) -> None:
        angles = self._position - self._reference
        for index, joint in enumerate(self._joints):
            velocity = self._velocity[index]
            pb.resetJointState(*self._motors[index], 0, velocity * self._gears[index], **self.client)
            pb.resetJointState(self.robot, joint, angles[index], velocity, **self.client)

    def _gear(self, joint: int, rotor_body: int, rotor: int) -> None:
        unused = [(1, 0, 0), (0, 0, 0), (0, 0, 0)]  # an axis and two anchors
        gear = pb.createConstraint(
            self.robot, joint, rotor_body, rotor, pb.JOINT_GEAR, *unused, **self.client
        )
        pb.changeConstraint(gear, gearRatio=-1 / GEAR, maxForce=_MAX_GEAR_FORCE, **self.client)
        pb.setJointMotorControl2(self.robot, joint, pb.VELOCITY_CONTROL, force=0, **self.client)

    def _surface(self, geom: int) -> int:
        """Add a plane, or a height field with the very triangles that MuJoCo gives it."""
        mj = self._model.world
        if mj.geom_type[geom] == mujoco.mjtGeom.mjGEOM_PLANE:
            shape = pb.createCollisionShape(pb.GEOM_PLANE, **self.client)
        else:
            vertices, triangles = field_triangles(mj, geom)
            shape = pb.createCollisionShape(
                pb.GEOM_MESH,
                vertices=vertices.tolist(),
                indices=triangles.ravel().tolist(),
                flags=pb.GEOM_FORCE_CONCAVE_TRIMESH | pb.GEOM_CONCAVE_INTERNAL_EDGE,
                **self.client,
            )
        orientation = to_xyzw(mj.geom_quat[geom])
        return pb.createMultiBody(0, shape, -1, mj.geom_pos[geom], orientation, **self.client)

    def _load(self, urdf: str, *, fixed: bool) -> int:
        flags = pb.URDF_USE_INERTIA_FROM_FILE | pb.URDF_USE_IMPLICIT_CYLINDER | pb.URDF_USE_SELF_COLLISION
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "model.urdf")
            path.write_text(urdf)
            for name, text in self._meshes.items():
                Path(folder, name).write_text(text)
            return pb.loadURDF(str(path), useFixedBase=fixed, flags=flags, **self.client)

    def _filter_contacts(self) -> None:
        """Let two bodies collide only if they would in MuJoCo."""
        mj = self._model.world
        solid = [body for body in range(len(self.links)) if colliding_geoms(mj, body)]
        for first, second in combinations(solid, 2):
            touch = _bodies_touch(mj, first, second)
            if first == 0:  # MuJoCo's world body is all of the scenery
                others = [(body, _BASE) for body in self._scenery]
            else:
                others = [(self.robot, self.links[first])]
            for body, link in others:
                pb.setCollisionFilterPair(body, self.robot, link, self.links[second], touch, **self.client)


def _bodies_touch(mj: mujoco.MjModel, first: int, second: int) -> bool:
    """MuJoCo's rule: never within a weld, nor between a moving parent and its child, nor when excluded."""
    first_weld, second_weld = mj.body_weldid[[first, second]]
    is_parent = first_weld != 0 and mj.body_weldid[mj.body_parentid[second_weld]] == first_weld
    is_excluded = (first << 16) + second in mj.exclude_signature
    if first_weld == second_weld or is_parent or is_excluded:
        return False
    of_second = mj.geom_bodyid == second
    return any((may_touch(mj, geom) & of_second).any() for geom in colliding_geoms(mj, first))
