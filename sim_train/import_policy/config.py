"""Gathering a layout from the ONNX file, a config file and `--set`, and asking for what none of them says."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from deploy.finding import Finding
from firmware_bridge.errors import InputError
from firmware_bridge.schema import check_format, load_toml, parse, read_text, toml_value
from firmware_bridge.spec import RobotSpec
from sim_train.import_policy.layout import LAYOUT_FORMAT, QUESTIONS, TERMS, Layout
from sim_train.import_policy.mjlab import read_mjlab
from sim_train.import_policy.network import Network
from sim_train.import_policy.unitree import read_unitree

_OF_THE_CLOCK = ("period", "still_below")


def gather_layout(
    network: Network, config: Path | None, robot: RobotSpec, assignments: Sequence[str]
) -> tuple[Layout, list[Finding]]:
    """Each of the three overrides those before it."""
    given: dict[str, Any] = {}
    for assignment in assignments:
        key, equals, text = (part.strip() for part in assignment.partition("="))
        if not equals:
            raise InputError(f"--set {assignment}: write KEY=VALUE, such as rate=50.")
        given[key] = toml_value(text)
    if config and config.suffix.lower() in (".yaml", ".yml"):
        values, findings = read_unitree(config, robot, given.pop("motors", None))
    else:
        values, findings = read_mjlab(network.metadata, robot)
        if config:
            values |= load_toml(read_text(config), config)
            check_format(values.get("format", 1), LAYOUT_FORMAT, "layout", config)
    clock = {key: given.pop(key) for key in _OF_THE_CLOCK if key in given}
    values |= given
    if missing := [question for key, question in QUESTIONS.items() if key not in values]:
        files = f"{network.path} and {config} do" if config else f"{network.path} does"
        raise InputError("\n  ".join([f"{files} not say all that is needed. Give", *missing]))
    layout = parse(Layout, values, config or network.path)
    inputs = [
        each.model_dump() | (clock if each.term in ("clock", *TERMS["clock"]) else {})
        for each in layout.observations
    ]
    return parse(Layout, values | {"observations": inputs}, "--set"), findings
