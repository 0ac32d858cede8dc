"""The checks before arming: is this the robot, and the link, that the policy was trained for?"""

import math
import statistics

from deploy.episode import Pilot
from deploy.parity import Check, holds, skipped
from deploy.robot import Robot
from deploy.safety import SafetyLayer

DELAY_SLACK_S = 0.005  # a physics step, to which training rounds its delays
TRIAL_S, MIN_TRIAL_TICKS = 0.5, 10
DELAY = "the delay is as trained"


def preflight(robot: Robot, pilot: Pilot, any_delay: bool, failing_delay: float | None) -> list[Check]:
    """It never arms. The link has already refused a device that differs from the contract's robot."""
    calibration = "the calibration is loaded"
    return [
        holds("the device is the bundle's robot", True, "its joints, limits, sensors, timing and safe state"),
        holds(calibration, True, "and was read back from the device")
        if robot.calibration
        else skipped(calibration, "none was given"),
        _judge_delay(measure_delay(robot, pilot), robot.spec.uncertainty.delay, failing_delay, any_delay),
    ]


def measure_delay(robot: Robot, pilot: Pilot) -> float:
    """Seconds from a reading to the arrival of its command, inference included, as the device times it."""
    safety = SafetyLayer(robot, lambda *_: None, lambda: None)
    ticks = max(MIN_TRIAL_TICKS, round(TRIAL_S * robot.spec.rate))
    first = state = robot.read()
    delays: list[float] = []
    while len(delays) < ticks and state.time - first.time < ticks * robot.spec.period + robot.patience_s:
        safety.check_sensors(state)
        pilot.decide(state.sensors)
        robot.ping()
        state = robot.read()
        # Until our first ping has had time to arrive, the figure is an earlier run's.
        if state.delay <= state.time - first.time:
            delays.append(state.delay)
    return statistics.median(delays) + robot.command_wire_s if delays else math.inf


def _judge_delay(
    measured: float, trained: tuple[float, float], failing: float | None, any_delay: bool
) -> Check:
    low, high = trained
    found = f"measured {measured * 1e3:.1f} ms" if math.isfinite(measured) else "no answer to a ping"
    detail = f"{found}, trained for {low * 1e3:g} to {high * 1e3:g} ms"
    detail += f", fails in simulation from about {failing * 1e3:.0f} ms" if failing else ""
    if low - DELAY_SLACK_S <= measured <= high + DELAY_SLACK_S:
        return holds(DELAY, True, detail)
    if any_delay:
        return skipped(DELAY, f"{detail}. Let through as asked")
    fix = "Run `driftgate doctor --port`, or widen" if measured > high else "Widen"
    return holds(
        DELAY, False, f"{detail}. {fix} uncertainty.delay and train again. --any-delay overrides this"
    )
