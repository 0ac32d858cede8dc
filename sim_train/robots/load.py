"""Loading a robot file and its model, and reducing the model to self-contained MJCF."""

import math
import os
import re
import sys
from collections.abc import Iterable
from dataclasses import dataclass, field
from importlib.machinery import PathFinder
from pathlib import Path

import mujoco
import numpy as np

from firmware_bridge.errors import InputError, unknown
from firmware_bridge.robot.robot_file import read_robot
from firmware_bridge.robot.spec import RobotSpec
from sim_train.robots.find import BUILT_IN, MAX_MODEL_BYTES, find_file, portable_path
from sim_train.robots.geometry.hulls import inline_hulls

PACKAGE_SCHEME = "package://"


@dataclass(frozen=True)
class RobotModel:
    """A robot file together with its model.

    Attributes:
        spec: The robot file: joints, motors, sensors, limits and the ranges of domain randomisation.
        mjcf: The model as self-contained MJCF, with no mesh files, includes, actuators or sensors.
        files: The files that it was read from, the robot file first. No output may replace them.
    """

    spec: RobotSpec
    mjcf: str
    files: tuple[Path, ...] = field(default=(), compare=False)


def load_robot(
    reference: str | os.PathLike[str] | RobotModel, folder: str | os.PathLike[str] = "."
) -> RobotModel:
    """Load a robot, and check that its robot file agrees with its model.

    Args:
        reference: A built-in robot's name, such as "cartpole", or the path of a robot file. A robot that is
            already loaded is returned as it is.
        folder: Where a relative path starts.

    Returns:
        The robot, with its `spec` and its self-contained `mjcf`.

    Raises:
        InputError: The robot file or the model is missing or invalid, or the two disagree.
    """
    if isinstance(reference, RobotModel):
        return reference
    if not isinstance(reference, str | os.PathLike):
        raise InputError(
            "A robot is a built-in name, the path of a robot file, or what load_robot returns, "
            f"not a {type(reference).__name__}."
        )
    path = find_file(reference, BUILT_IN, "robot", Path(folder))
    spec = read_robot(path)
    model_path = _find_model(spec.model, path)
    try:
        model_spec = _open_model(model_path)
        model = model_spec.compile()
    except ValueError as error:
        raise InputError(
            f"{path}: MuJoCo cannot load {model_path}: {str(error).strip()}. "
            "`driftgate import robot` mends most models."
        ) from None
    _check_joints(spec, model, path)
    _check_sites(spec, model, path)
    _check_radians(spec, model, path)
    return RobotModel(spec, self_contained(model_spec, model), (path, *_model_files(model_path)))


def compile_source(robot: RobotModel) -> mujoco.MjModel:
    """Compile the model file of a robot that was loaded from one, with its meshes."""
    return _open_model(_find_model(robot.spec.model, robot.files[0])).compile()


def _open_model(path: Path) -> mujoco.MjSpec:
    spec = mujoco.MjSpec.from_file(str(path))
    _drop_missing_visual_meshes(spec, path.parent)
    return spec


def self_contained(spec: mujoco.MjSpec, model: mujoco.MjModel) -> str:
    """Write a model as MJCF that needs no other file.

    Inertias become explicit and meshes become convex hulls. Actuators and sensors are dropped, because the
    robot file replaces them. A floating robot with no ground gets a plane.

    Args:
        spec: The model's source. It is changed in place.
        model: What `spec` compiled to.
    """
    spec.compiler.inertiafromgeom = mujoco.mjtInertiaFromGeom.mjINERTIAFROMGEOM_FALSE
    spec.compiler.settotalmass = -1
    for body in spec.bodies[1:]:
        _make_inertia_explicit(body, model)
    inline_hulls(spec, model)
    for element in (*spec.geoms, *spec.sites, *spec.tendons):
        element.material = ""
    for mesh in spec.meshes:
        mesh.material = ""
    for group in (spec.keys, spec.sensors, spec.actuators, spec.materials, spec.textures):
        for element in group:
            spec.delete(element)
    floating = model.njnt and model.jnt_type[0] == mujoco.mjtJoint.mjJNT_FREE
    has_ground = any(geom.type == mujoco.mjtGeom.mjGEOM_PLANE for geom in spec.geoms)
    if floating and not has_ground:
        spec.worldbody.add_geom(type=mujoco.mjtGeom.mjGEOM_PLANE, size=(0, 0, 1), contype=1, conaffinity=1)
    spec.compile()
    return re.sub(r' material="[^"]*"', "", spec.to_xml())  # of the default classes, which a spec cannot list


def in_the_air(mjcf: str) -> str:
    """Give the MJCF of the same robot on a stand: its base is fixed, and nothing collides."""
    spec = mujoco.MjSpec.from_string(mjcf)
    for joint in spec.joints:
        if joint.type == mujoco.mjtJoint.mjJNT_FREE:
            spec.delete(joint)
    for geom in spec.geoms:
        geom.contype = 0
        geom.conaffinity = 0
    spec.compile()
    return spec.to_xml()


def require_sites(model: mujoco.MjModel, sites: Iterable[str], source: str) -> None:
    """Raise an `InputError`, which starts with `source`, if the model lacks one of these sites."""
    names = [model.site(index).name for index in range(model.nsite)]
    for site in sites:
        if site not in names:
            raise InputError(f"{source}: " + unknown("site", site, names))


def _find_model(reference: str, robot_path: Path) -> Path:
    if reference.startswith(PACKAGE_SCHEME):
        package, _, inside = reference.removeprefix(PACKAGE_SCHEME).partition("/")
        found = PathFinder.find_spec(package, sys.path)  # locates it without importing it
        if found is None or not found.submodule_search_locations:
            raise InputError(f"{robot_path}: model: no Python package {package!r} is installed. Install it.")
        path = Path(next(iter(found.submodule_search_locations))) / inside
    else:
        path = robot_path.parent / portable_path(reference)
    if not path.is_file():
        raise InputError(f"{robot_path}: model: there is no file {path}. Give its path from the robot file.")
    if path.stat().st_size > MAX_MODEL_BYTES:
        raise InputError(f"{path} is over the limit of {MAX_MODEL_BYTES >> 20} MiB. Is it the right file?")
    return path


def _model_files(model_path: Path) -> list[Path]:
    """The model's own file, then the includes and assets that MuJoCo reads with it."""
    dependencies = sorted(map(Path, mujoco.mju_getXMLDependencies(str(model_path))))
    others = [file for file in dependencies if file.is_file() and not file.samefile(model_path)]
    return [model_path, *others]


def _drop_missing_visual_meshes(spec: mujoco.MjSpec, folder: Path) -> None:
    """A mesh that neither collides nor gives a body its mass need not be there."""
    for mesh in spec.meshes:
        name = mesh.name or Path(mesh.file).stem
        geoms = [geom for geom in spec.geoms if geom.meshname == name]
        collides = any(geom.contype or geom.conaffinity for geom in geoms)
        gives_mass = any(not geom.parent.explicitinertial for geom in geoms)
        is_missing = mesh.file and not (folder / spec.meshdir / mesh.file).is_file()
        if is_missing and not collides and not gives_mass:
            for element in (*geoms, mesh):
                spec.delete(element)


def _check_joints(spec: RobotSpec, model: mujoco.MjModel, path: Path) -> None:
    joints = [model.joint(index) for index in range(model.njnt)]
    if any(joint.type == mujoco.mjtJoint.mjJNT_BALL for joint in joints):
        raise InputError(f"{path}: the model has a ball joint. Replace it with three hinges.")
    if any(joint.type == mujoco.mjtJoint.mjJNT_FREE for joint in joints[1:]):
        raise InputError(f"{path}: only the model's first body may have a free joint. Remove the others.")
    names = [joint.name for joint in joints if joint.type != mujoco.mjtJoint.mjJNT_FREE]
    for key, listed in (("joints", spec.joints), ("left_alone", spec.left_alone)):
        for name in listed:
            if name not in names:
                raise InputError(f"{path}: {key}: " + unknown("joint of the model", name, names))
    missing = [name for name in names if name and name not in spec.joints and name not in spec.left_alone]
    if missing:
        raise InputError(
            f"{path} does not mention the model's joints {', '.join(missing)}. Add them under [joints], "
            f"or if they have no encoder, add this line at the top: "
            f"left_alone = {[*spec.left_alone, *missing]}"
        )


def _check_sites(spec: RobotSpec, model: mujoco.MjModel, path: Path) -> None:
    for name, sensor in spec.sensors.items():
        require_sites(model, [sensor.site], f"{path}: sensors.{name}")
    require_sites(model, spec.feet, f"{path}: feet")
    if spec.tool is not None:
        require_sites(model, [spec.tool], f"{path}: tool")


def _check_radians(spec: RobotSpec, model: mujoco.MjModel, path: Path) -> None:
    """An MJCF's angles are in degrees by default, and a range copied from one would guard nothing."""
    for name, joint in spec.joints.items():
        modelled = model.joint(name)
        if joint.range is None or modelled.type != mujoco.mjtJoint.mjJNT_HINGE or not modelled.limited:
            continue
        low, high = modelled.range
        if joint.range[0] < low - math.tau or joint.range[1] > high + math.tau:
            raise InputError(
                f"{path}: joints.{name}.range {list(joint.range)} is over a turn past the model's stops, "
                f"[{low:.4g}, {high:.4g}]. Give it in radians."
            )


def _make_inertia_explicit(body: mujoco.MjsBody, model: mujoco.MjModel) -> None:
    compiled = model.body(body.id)
    body.mass = compiled.mass[0]
    body.ipos = compiled.ipos
    body.iquat = compiled.iquat
    body.inertia = compiled.inertia
    body.fullinertia = np.full(6, np.nan)  # MuJoCo's way to say that it is not given
    body.ialt.type = mujoco.mjtOrientation.mjORIENTATION_QUAT
    body.explicitinertial = True
