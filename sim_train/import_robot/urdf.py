"""Mending a URDF until MuJoCo can read it, and taking from it what MuJoCo would drop."""

from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass, field
from xml.etree.ElementTree import Element, SubElement

from sim_train.import_robot.inertia import IMPOSSIBLE, is_far, mended
from sim_train.import_robot.report import Report
from sim_train.import_robot.xml_file import number

_MOMENTS = ("ixx", "iyy", "izz", "ixy", "ixz", "iyz")
_COMPILER = {"fusestatic": "false", "discardvisual": "true", "strippath": "false", "inertiafromgeom": "false"}


@dataclass
class Ratings:
    """What a URDF says of its motors."""

    speeds: dict[str, float] = field(default_factory=dict)
    driven: set[str] = field(default_factory=set)  # by a transmission


def mend_urdf(root: Element, locked: Collection[str], report: Report) -> Ratings:
    if any(each.tag.startswith("xacro:") or "${" in "".join(each.attrib.values()) for each in root.iter()):
        report.refuse("It is a xacro template. Expand it first: xacro FILE > robot.urdf")
        report.stop_if_refused()
    ratings = Ratings()
    for holder in (*root.findall("transmission"), *root.findall("ros2_control")):
        commanded = (
            each
            for each in holder.findall("joint")
            if holder.tag == "transmission" or each.findall("command_interface")
        )
        ratings.driven.update(each.get("name", "") for each in commanded)
    mesh_folder = next((each.get("meshdir") for each in root.findall("mujoco/compiler")), None)
    root[:] = [each for each in root if each.tag in ("link", "joint")]
    SubElement(
        SubElement(root, "mujoco"), "compiler", _COMPILER | ({"meshdir": mesh_folder} if mesh_folder else {})
    )
    _mend_tree(root, report)
    _mend_joints(root, locked, ratings, report)
    _mend_links(root, report)
    return ratings


def _mend_tree(root: Element, report: Report) -> None:
    links = {each.get("name") for each in root.findall("link")}
    children = Counter(each.get("link") for each in root.findall("joint/child"))
    for joint in root.findall("joint"):
        for end in ("parent", "child"):
            name = next((each.get("link") for each in joint.findall(end)), None)
            if name == "world" and name not in links:
                links.add(name)
                SubElement(root, "link", name="world")
                report.note("world_link", "The link 'world' is used and never declared, so it was added.")
            elif name not in links:
                report.refuse(
                    f"The {end} of the joint {joint.get('name')!r} is {name!r}, and there is no such link."
                )
            elif end == "child" and children[name] > 1:
                report.refuse(
                    f"The joint {joint.get('name')!r} closes a linkage at the link {name!r}. Closed linkages "
                    "are not simulated: remove the passive side, and drive the output joint."
                )


def _mend_joints(root: Element, locked: Collection[str], ratings: Ratings, report: Report) -> None:
    unlimited, source = [], report.source
    for joint in root.findall("joint"):
        name, limit = joint.get("name", ""), joint.find("limit")
        if name in locked:
            joint.set("type", "fixed")
        if joint.get("type") == "fixed":
            joint[:] = [each for each in joint if each.tag in ("parent", "child", "origin")]
            continue
        if (mimic := joint.find("mimic")) is not None:
            report.refuse(
                f"The joint {name!r} mimics {mimic.get('joint')!r}, and mimic joints are not simulated. "
                f"Pass --lock {name} to hold it still."
            )
        low, high, effort, speed = (
            number(limit, each, source) for each in ("lower", "upper", "effort", "velocity")
        )
        if speed > 0:
            ratings.speeds[name] = speed
        if limit is None:
            continue
        if effort <= 0:
            limit.attrib.pop("effort", None)
        if low >= high or joint.get("type") == "continuous":
            unlimited += [name] * (joint.get("type") != "continuous")
            limit.attrib = {key: each for key, each in limit.attrib.items() if key not in ("lower", "upper")}
    report.note_each(
        "zero_limits",
        "These have an empty range, and are taken to be unlimited",
        unlimited,
        "Add a range where there is a stop.",
    )


def _mend_links(root: Element, report: Report) -> None:
    lacking, impossible = [], []
    for link in root.findall("link"):
        name, inertial = link.get("name", ""), link.find("inertial")
        mass = number(link.find("inertial/mass"), "value", report.source)
        if mass < 0:
            report.refuse(f"The link {name!r} has a negative mass. Correct it.")
        if inertial is None or mass <= 0:
            lacking += [name] * (name != "world")
            link[:] = [each for each in link if each.tag != "inertial"]
            continue
        inertia = next(iter(inertial.findall("inertia")), None)
        inertia = SubElement(inertial, "inertia") if inertia is None else inertia
        six = [number(inertia, each, report.source) for each in _MOMENTS]
        better = mended(mass, six)
        impossible += [name] * bool(better and is_far(six, better))
        inertia.attrib = dict(zip(_MOMENTS, map(repr, better or six), strict=True))
    report.note_each("no_inertia", "These links have no mass", lacking)
    report.note_each("impossible_inertia", IMPOSSIBLE, impossible, "Take them from the CAD model.")
