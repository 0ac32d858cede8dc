"""Mending an MJCF's text: what would load code or other files, and what cannot be simulated."""

from collections.abc import Collection
from xml.etree.ElementTree import Element

from sim_train.import_robot.inertia import IMPOSSIBLE, is_far, mended
from sim_train.import_robot.report import Report
from sim_train.import_robot.xml_file import inline_includes, number, numbers

_NOT_READ = ("plugin", "model", "attach", "flexcomp", "composite", "flex")
_ONLY_FOR_LOOKS = ("texture", "material", "skin", "camera", "light", "visual", "statistic", "custom")


def mend_mjcf(root: Element, locked: Collection[str], report: Report) -> None:
    inline_includes(root, report.source)
    for parent in list(root.iter()):
        parent[:] = [
            each
            for each in parent
            if each.tag not in _ONLY_FOR_LOOKS and not _is_locked(each, parent, locked)
        ]
        parent.attrib.pop("material", None)
    for tag in _NOT_READ:
        if (found := next(root.iter(tag), None)) is not None:
            name = found.get("plugin") or found.get("name") or found.get("model") or ""
            report.refuse(
                f"It has <{tag}> {name}, which is never loaded. Remove it, or save the compiled model."
            )
    for link in root.findall("equality/*"):
        parts = [each for key, each in link.attrib.items() if key[-1] in "12"]
        if link.tag == "joint":
            report.refuse(
                f"The joint {link.get('joint1')!r} mimics {link.get('joint2', 'a constant')!r}, "
                "and mimic joints "
                f"are not simulated. Pass --lock {link.get('joint1')} to hold it still."
            )
        else:
            report.refuse(
                f"The <{link.tag}> {link.get('name', '')} of {' and '.join(parts)} closes a linkage. Closed "
                "linkages are not simulated: remove the passive side, and drive the output joint."
            )
    for tendon in root.findall("tendon/*"):
        report.refuse(
            f"The tendon {tendon.get('name', '')!r} couples joints, which is not simulated. Drive each joint."
        )
    _mend_inertias(root, report)


def _is_locked(element: Element, parent: Element, locked: Collection[str]) -> bool:
    """What refers to a locked joint. The joint itself stays until the keyframes are read."""
    names = (element.get(key) for key in ("joint", "joint1"))
    return parent.tag in ("actuator", "sensor", "equality") and any(name in locked for name in names)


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
