"""Reducing a model's contacts and solver to what means the same in both physics engines."""

import mujoco
import numpy as np

from sim_train.importers.robot.reading.report import ImportReport

_FOOT_RADIUS = 0.02  # m, of the balls that a floating robot with no collision shapes is given
_STICK_RADIUS = 0.008  # m, of the capsules that show a link with no shape
_SOLVER_OPTIONS = ("iterations", "ls_iterations", "disableflags", "enableflags", "density", "viscosity")


def paired_geoms(spec: mujoco.MjSpec) -> set[str]:
    """Return the names of the shapes that are in an explicit contact <pair>."""
    return {pair.geomname1 for pair in spec.pairs} | {pair.geomname2 for pair in spec.pairs}


def collides(geom: mujoco.MjsGeom, paired: set[str]) -> bool:
    """Whether a shape can touch anything, by its contact masks or as one of `paired_geoms`."""
    return bool(geom.contype or geom.conaffinity or geom.name in paired)


def simplify_contacts(spec: mujoco.MjSpec, report: ImportReport) -> None:
    """Set the contact masks so that the robot touches the scenery, and never itself."""
    paired = paired_geoms(spec)
    for element in (*spec.pairs, *spec.excludes):
        spec.delete(element)
    scenery = list(spec.worldbody.geoms)
    robot_shapes = []
    for body in spec.bodies[1:]:
        robot_shapes += body.geoms
    solid = [geom for geom in robot_shapes if collides(geom, paired)]
    floating = spec.joints[0].type == mujoco.mjtJoint.mjJNT_FREE
    if floating and not solid:
        solid = _add_ball_feet(spec, report)
    if solid:
        report.note("self_collision", "The robot's parts do not collide with each other.")

    # Two shapes collide where one's contype meets the other's conaffinity. Only scenery gets a contype.
    for geom in robot_shapes:
        geom.contype = 0
        geom.conaffinity = 0
        geom.group = 0
    for geom in solid:
        geom.conaffinity = 1 if scenery else 0
    for geom in scenery:
        geom.contype = 1 if collides(geom, paired) else 0
        geom.conaffinity = 0
    _simplify_shapes(solid, report)
    planes = [geom for geom in scenery if geom.type == mujoco.mjtGeom.mjGEOM_PLANE]
    if planes:
        _mix_friction(planes[0], solid)


def reset_solver(spec: mujoco.MjSpec, report: ImportReport) -> None:
    """Put the solver's options back at MuJoCo's defaults, and switch gravity compensation off.

    Models for GPUs often trade accuracy for speed, and PyBullet has neither fluids nor that compensation.
    """
    defaults = mujoco.MjSpec().option
    changed = []
    for name in _SOLVER_OPTIONS:
        if getattr(spec.option, name) != getattr(defaults, name):
            setattr(spec.option, name, getattr(defaults, name))
            changed.append(name)
    for body in spec.bodies:
        if body.gravcomp:
            body.gravcomp = 0
            changed.append("gravcomp")
    report.note_each("solver", "These settings are back at MuJoCo's defaults", changed)


def draw_bare_links(spec: mujoco.MjSpec) -> None:
    """Draw each link that has no shape as sticks that touch nothing, so that a video shows it."""
    for body in spec.bodies[1:]:
        if body.geoms:
            continue
        ends = [child.pos for child in body.bodies] or [_far_end(body)]
        for end in ends:
            if np.linalg.norm(end) > 1e-3:
                body.add_geom(
                    type=mujoco.mjtGeom.mjGEOM_CAPSULE,
                    fromto=(0, 0, 0, *end),
                    size=(_STICK_RADIUS, 0, 0),
                    contype=0,
                    conaffinity=0,
                )


def _add_ball_feet(spec: mujoco.MjSpec, report: ImportReport) -> list[mujoco.MjsGeom]:
    """One at the far end of each last link."""
    last_links = [body for body in spec.bodies[1:] if not body.bodies]
    report.note_each(
        "no_collision_shapes",
        "Nothing could touch the ground, so a ball was put at the end of each of these",
        [body.name for body in last_links],
        "Correct them in the new model.",
    )
    return [body.add_geom(size=(_FOOT_RADIUS, 0, 0), pos=_far_end(body)) for body in last_links]


def _far_end(body: mujoco.MjsBody) -> np.ndarray:
    """Twice as far as its centre of mass. A massless frame ends where it is, whatever centre it was given."""
    return 2 * body.ipos if body.mass else np.zeros(3)


def _simplify_shapes(solid: list[mujoco.MjsGeom], report: ImportReport) -> None:
    with_rolling_friction = [geom for geom in solid if geom.condim > 3]
    for geom in with_rolling_friction:
        geom.condim = 3
    report.note_each(
        "rolling_friction",
        "These bodies lose their friction against turning and rolling",
        [geom.parent.name for geom in with_rolling_friction],
    )
    ellipsoids = [geom for geom in solid if geom.type == mujoco.mjtGeom.mjGEOM_ELLIPSOID]
    for geom in ellipsoids:
        geom.type = mujoco.mjtGeom.mjGEOM_SPHERE
        geom.size = (geom.size.min(), 0, 0)
    report.note_each(
        "ellipsoids",
        "PyBullet has no ellipsoid, so those of these bodies became balls",
        [geom.parent.name for geom in ellipsoids],
    )


def _mix_friction(ground: mujoco.MjsGeom, solid: list[mujoco.MjsGeom]) -> None:
    """Our PyBullet takes the larger of two frictions, so each shape gets the one that MuJoCo would use."""
    for geom in solid:
        if ground.priority > geom.priority:
            geom.friction[0] = ground.friction[0]
        elif ground.priority == geom.priority:
            geom.friction[0] = max(ground.friction[0], geom.friction[0])
    ground.friction[0] = min((geom.friction[0] for geom in solid), default=ground.friction[0])
