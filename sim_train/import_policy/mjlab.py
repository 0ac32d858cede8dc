"""The layout that mjlab writes into an ONNX file's metadata."""

import math
from collections.abc import Mapping
from typing import Any

from deploy.finding import Finding
from firmware_bridge.errors import InputError
from firmware_bridge.spec import RobotSpec


def read_mjlab(metadata: Mapping[str, str], robot: RobotSpec) -> tuple[dict[str, Any], list[Finding]]:
    """Nothing, if the metadata is not mjlab's. It never has the rate."""
    if "observation_names" not in metadata:
        return {}, []
    if "anchor_body_name" in metadata:
        raise InputError(
            "This is one of mjlab's motion-tracking policies, which replay a clip. They are not imported."
        )

    def lists(key: str) -> list[list[float]]:
        try:
            return [
                [float(each) for each in part.split(";")] for part in metadata.get(key, "").split(",") if part
            ]
        except ValueError:
            raise InputError(f"The ONNX file's metadata {key} must hold numbers. Export it again.") from None

    def numbers(key: str) -> list[float]:
        return [each for part in lists(key) for each in part]

    seen, terms = (
        [each.strip() for each in metadata.get(key, "").split(",") if each]
        for key in ("joint_names", "observation_names")
    )
    kp, kd = numbers("joint_stiffness"), numbers("joint_damping")
    driven = seen if len(kp) == len(seen) else [name for name in seen if name in robot.actuators]
    findings = [
        Finding(
            kind="rounded", detail="mjlab's metadata keeps 3 decimals of each gain, scale and default angle."
        )
    ]
    if driven != seen:
        findings.append(
            Finding(
                kind="guess",
                detail=f"The actions are taken to be for the robot's motors: {', '.join(driven)}.",
            )
        )
    inputs: list[dict[str, Any]] = [
        {"term": name, "joints": seen if "joint" in name else None} for name in terms
    ]
    for key, field in (("scale", "scale"), ("clip", "clip"), ("history_length", "history")):
        parts = lists(f"observation_terms_{key}")
        if not parts:
            findings.append(
                Finding(kind="guess", detail=f"The metadata gives the inputs no {field}, so none is applied.")
            )
        elif len(parts) != len(terms):
            raise InputError(
                f"The ONNX file's metadata has {len(terms)} inputs, and the {field} of {len(parts)}."
            )
        for each, part in zip(inputs, parts, strict=False):
            finite = [min(max(value, -1e9), 1e9) for value in part]
            if field == "history":
                each[field] = max(1, round(finite[0])) if math.isfinite(finite[0]) else 1
            elif field == "scale" or not all(map(math.isinf, part)):
                each[field] = finite
    pose = numbers("default_joint_pos")
    values = {
        "joints": driven,
        "default_pose": dict(zip(seen, pose, strict=True)) if len(pose) == len(seen) else None,
        "action_scale": numbers("action_scale"),
        "observations": inputs,
    }
    # An explicit PD actuator compiles to a plain motor, whose gain of 1 is all that is exported.
    if not (set(kp) <= {1.0} and not any(kd)):
        values |= {"kp": kp, "kd": kd}
    return {key: each for key, each in values.items() if each}, findings
