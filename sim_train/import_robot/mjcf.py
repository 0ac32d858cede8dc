"""Mending an MJCF's text: what would load code or other files, and what cannot be simulated."""

from collections.abc import Collection, Mapping
from xml.etree.ElementTree import Element

from sim_train.import_robot.inertia import IMPOSSIBLE, is_far, mended
from sim_train.import_robot.report import Report
from sim_train.import_robot.xml_file import number, numbers, place_of

_NOT_READ = ("plugin", "model", "attach", "flexcomp", "composite", "flex")
_ONLY_FOR_LOOKS = ("texture", "material", "skin", "camera", "light", "visual", "statistic", "custom")


def mend_mjcf(root: Element, locked: Collection[str], report: Report) -> None:
    """Changes `root` in place, once its includes are read."""
    held = {"joint": locked, "tendon": _locked_tendons(root, locked)}
    for parent in list(root.iter()):
        parent[:] = [
            child
            for child in parent
            if child.tag not in _ONLY_FOR_LOOKS and not _is_locked(child, parent, held)
        ]
        parent.attrib.pop("material", None)
    for tag in _NOT_READ:
        if (found := next(root.iter(tag), None)) is not None:
            name = found.get("plugin") or found.get("name") or found.get("model") or ""
            report.refuse(
                f"It has <{tag}> {name}, which is never loaded. Remove it, or save the compiled model."
            )
    _drop_idle_constraints(root, report)
    _refuse_couplings(root, locked, report)
    _limit_nominal_voltages(root, report)
    _mend_inertias(root, report)


def _joints_of(tendon: Element) -> list[str]:
    return [joint.get("joint", "") for joint in tendon.findall("joint")]


def _locked_tendons(root: Element, locked: Collection[str]) -> set[str]:
    """Takes out the fixed tendons that only locked joints pull on, and returns their names."""
    names = set()
    for section in root.findall("tendon"):
        for tendon in section.findall("fixed"):
            if all(joint in locked for joint in _joints_of(tendon)):
                names.add(tendon.get("name", ""))
                section.remove(tendon)
    return names


def _is_locked(element: Element, parent: Element, held: Mapping[str, Collection[str]]) -> bool:
    """What refers to a locked joint or tendon. The joint itself stays until the keyframes are read."""
    if parent.tag not in ("actuator", "sensor", "equality"):
        return False
    return any(
        element.get(key) in held[kind] for kind in held for key in (kind, f"{kind}1", f"{kind}inparent")
    )


def _drop_idle_constraints(root: Element, report: Report) -> None:
    """One that is off, or that ties the robot to a mouse's handle, is no part of the mechanism."""
    handles = {body.get("name") for body in root.iter("body") if body.get("mocap") == "true"} - {None}
    dropped = []
    for section in root.findall("equality"):
        for constraint in list(section):
            if constraint.get("active") == "false" or handles & {
                constraint.get("body1"),
                constraint.get("body2"),
            }:
                dropped.append(f"the <{constraint.tag}> on {place_of(constraint)}")
                section.remove(constraint)
    report.note_each("idle_constraints", "These are inactive or hold a mocap body, and are left out", dropped)


def _refuse_couplings(root: Element, locked: Collection[str], report: Report) -> None:
    for link in root.findall("equality/*"):
        parts = [value for key, value in link.attrib.items() if key[-1] in "12"]
        if link.tag == "joint":
            report.refuse(
                f"The joint {link.get('joint1')!r} mimics {link.get('joint2', 'a constant')!r}, "
                f"and mimic joints are not simulated. Pass --lock {link.get('joint1')} to hold it still."
            )
        elif link.tag != "tendon":  # whose tendons are named below
            report.refuse(
                f"The <{link.tag}> {link.get('name', '')} of {' and '.join(parts)} closes a linkage. Closed "
                "linkages are not simulated: remove the passive side, and drive the output joint."
            )
    for tendon in root.findall("tendon/*"):
        name, joints = tendon.get("name") or place_of(tendon), _joints_of(tendon)
        if joints:
            locks = " ".join(f"--lock {joint}" for joint in joints if joint not in locked)
            report.refuse(
                f"The tendon {name!r} couples the joints {', '.join(joints)}, which is not simulated: "
                f"a motor drives one joint. Pass {locks} to hold them still, "
                "or remove the tendon and give each joint an actuator."
            )
        else:
            report.refuse(
                f"The tendon {name!r} is a cable or a spring between sites, which is not simulated. "
                "Remove it, and give each joint that it moves an actuator or a stiffness."
            )


def _limit_nominal_voltages(root: Element, report: Report) -> None:
    """A DC motor's nominal voltage gives its stall torque, and the compiled model forgets it."""
    defaults = root.findall(".//default/dcmotor")
    for motor in root.iter("dcmotor"):
        voltage = number(motor, "nominal", report.source)
        if voltage > 0 and not any(
            other.attrib.keys() & {"ctrlrange", "input"} for other in (motor, *defaults)
        ):
            motor.set("ctrlrange", f"{-voltage} {voltage}")


def _mend_inertias(root: Element, report: Report) -> None:
    impossible = []
    for body in root.iter("body"):
        for inertial in body.findall("inertial"):
            key = "fullinertia" if "fullinertia" in inertial.attrib else "diaginertia"
            given, mass = numbers(inertial, key, report.source), number(inertial, "mass", report.source)
            six = [*given, *[0.0] * 6][:6]
            if mass > 0 and (better := mended(mass, six)):
                inertial.set(key, " ".join(map(repr, better if key == "fullinertia" else better[:3])))
                impossible += [body.get("name", "a body")] * is_far(six, better)
    report.note_each("impossible_inertia", IMPOSSIBLE, impossible, "Take them from the CAD model.")
