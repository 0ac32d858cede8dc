"""Runs the rules, arming only when allowed and only a device that has kept the others."""

import contextlib
from collections.abc import Callable

from deploy.conformance.probe import Broken, Probe
from deploy.conformance.rules import ARMED, MOTORS_OFF
from deploy.parity import Check, holds, skipped
from firmware_bridge.errors import InputError, RigFault
from firmware_bridge.link import Link


def check_firmware(
    link: Link, allow_motors: bool, check_interrupt: Callable[[], None] = lambda: None
) -> list[Check]:
    """Without `allow_motors` it sends no ARM, and leaves a safe state as it is."""
    device = link.device
    described = f"{device.name} on {device.board}: {len(device.joints)} joints, {len(device.sensors)} sensors"
    checks = [
        holds(
            "handshake",
            device.actuated and device.watchdog_us >= 2 * device.period_us - 1,
            f"{described}, {len(device.actuated)} motors, watchdog {device.watchdog_us / 1e6:g} s",
        )
    ]
    try:
        probe = Probe(link, check_interrupt)
    except RigFault:
        if not link.counters["malformed"]:
            raise
        return [*checks, holds("state_stream", False, "its states do not fit its own description")]
    checks += [_run(rule, probe) for rule in MOTORS_OFF]
    if not allow_motors:
        return checks + [skipped(_name(rule), "this arms the motors: pass --allow-motors") for rule in ARMED]
    if link.is_holding():
        raise InputError(
            "The device holds a pose, and these checks would drop it. Support it, and restart it."
        )
    if any(check.status == "fail" for check in checks):
        return checks + [skipped(_name(rule), "not armed, as a check has failed") for rule in ARMED]
    try:
        for rule in ARMED:
            probe.stop()
            checks.append(_run(rule, probe))
    finally:
        with contextlib.suppress(RigFault):
            link.release()
    return checks


def _name(rule: Callable[[Probe], str]) -> str:
    return rule.__name__.lstrip("_")


def _run(rule: Callable[[Probe], str], probe: Probe) -> Check:
    try:
        return holds(_name(rule), True, rule(probe))
    except Broken as error:
        return holds(_name(rule), False, str(error))
