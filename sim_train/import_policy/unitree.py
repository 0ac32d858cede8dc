"""Unitree's `deploy.yaml`. Its gains are in the order of the SDK's motors, and the rest in the policy's."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import yaml

from deploy.finding import Finding
from firmware_bridge.errors import InputError
from firmware_bridge.schema import MAX_NESTING, read_text
from firmware_bridge.spec import RobotSpec

MAX_VALUES = 100_000
_GOALS = {"lin_vel_x": "forward", "lin_vel_y": "sideways", "ang_vel_z": "turning"}
_SDK_LEGS = [f"{leg}_{part}" for leg in ("FR", "FL", "RR", "RL") for part in ("hip", "thigh", "calf")]


class _Loader(yaml.SafeLoader):
    """Older files say "every joint" with a pickled slice, which is read as nothing and never called."""


_Loader.add_constructor("tag:yaml.org,2002:python/object/apply:builtins.slice", lambda *_: None)


def read_unitree(
    path: Path, robot: RobotSpec, motors: Sequence[str] | None
) -> tuple[dict[str, Any], list[Finding]]:
    """`motors` are the robot's joints in the SDK's order, which the file does not name."""
    config = _load(path)
    if not isinstance(config, dict) or "joint_ids_map" not in config:
        raise InputError(
            f"{path} has no joint_ids_map, so it is not Unitree's deploy.yaml. Write a layout file in TOML."
        )
    findings = [Finding(kind="rounded", detail=f"{path.name} keeps 3 significant digits of each number.")]
    if motors is None:
        by_leg = [name for leg in _SDK_LEGS for name in robot.actuated if name.removesuffix("_joint") == leg]
        motors = by_leg if len(by_leg) == len(robot.actuated) else robot.actuated
        findings.append(
            Finding(
                kind="guess",
                detail=(
                    f"{path.name} names no joints. The SDK's motors are taken to be, in order: "
                    f"{', '.join(motors)}."
                ),
                fix='If they are not, pass --set \'motors=["first","second"]\'.',
            )
        )
    try:
        return _layout(config, motors, path), findings
    except KeyError as error:
        raise InputError(f"{path} lacks {error}. Export it again, or write a layout file.") from None
    except (TypeError, AttributeError, ValueError, IndexError, ZeroDivisionError) as error:
        raise InputError(
            f"{path} is not laid out as Unitree's deploy.yaml is ({error}). Export it again."
        ) from None


def _layout(config: dict[str, Any], motors: Sequence[str], path: Path) -> dict[str, Any]:
    ids = config["joint_ids_map"]
    if not all(0 <= each < len(motors) for each in ids):
        raise InputError(
            f"{path} drives {max(ids) + 1} motors, and the robot has {len(motors)}. Give its own robot."
        )
    names = [motors[each] for each in ids]
    if list(config["actions"]) != ["JointPositionAction"]:
        raise InputError(
            f"{path} has the actions {list(config['actions'])}. Only JointPositionAction is imported."
        )
    action, terms = config["actions"]["JointPositionAction"], dict(config["observations"])
    driven = action.get("joint_ids") or range(len(ids))
    by_time, scale_first = (bool(terms.pop(key, False)) for key in ("use_gym_history", "scale_first"))
    inputs = []
    for name, term in terms.items():
        params = term.get("params") or {}
        seen = (params.get("asset_cfg") or {}).get("joint_ids") or range(len(ids))
        inputs.append(
            {
                "term": name,
                "scale": term.get("scale") or 1.0,
                "clip": term.get("clip") or None,
                "history": term.get("history_length") or 1,
                "joints": [names[each] for each in seen] if "joint" in name else None,
                "period": params.get("period"),
            }
        )
    ranges = ((config.get("commands") or {}).get("base_velocity") or {}).get("ranges") or {}
    return {
        "rate": 1 / config["step_dt"],
        "joints": [names[each] for each in driven],
        "default_pose": dict(zip(names, config["default_joint_pos"], strict=True)),
        "kp": [config["stiffness"][ids[each]] for each in driven],
        "kd": [config["damping"][ids[each]] for each in driven],
        "action_scale": action["scale"],
        "action_offset": action.get("offset"),
        "command_limits": action.get("clip"),
        "history_order": "time" if by_time else "term",
        "scale_first": scale_first,
        "goals": {ours: ranges[theirs] for theirs, ours in _GOALS.items() if ranges.get(theirs)},
        "observations": inputs,
    }


def _load(path: Path) -> Any:
    text = read_text(path)
    try:
        _check_size(text, path)
        return yaml.load(text, _Loader)
    except (yaml.YAMLError, ValueError) as error:
        raise InputError(
            f"{path} is not plain YAML: {' '.join(str(error).split())}. No tag is ever run, so remove it."
        ) from None


def _check_size(text: str, path: Path) -> None:
    """Before anything is built, counting each alias as all that it stands for."""
    count, sizes = 0, dict[str | None, int]()
    opened: list[tuple[str | None, int]] = []
    for event in yaml.parse(text, _Loader):
        count += sizes.get(event.anchor, 1) if isinstance(event, yaml.AliasEvent) else 1
        if isinstance(event, yaml.CollectionStartEvent):
            opened.append((event.anchor, count))
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, began = opened.pop()
            sizes[anchor] = count - began
        if count > MAX_VALUES or len(opened) > MAX_NESTING:
            raise InputError(f"{path} is past the limit of {MAX_VALUES:,} values or {MAX_NESTING} levels.")
