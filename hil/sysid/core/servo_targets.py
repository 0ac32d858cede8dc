"""The target that a servo's position loop follows, which depends on the commands that came before."""

from typing import Any

from firmware_bridge.robot.spec import RobotSpec
from hil.data.windows import command_memory
from sim_train.sim import actuator


def history_steps(robot: RobotSpec, timestep: float) -> int:
    """Return how many physics steps of earlier commands set the targets. It is 0 with no rate limits."""
    return round(command_memory(robot) / timestep)


def targets_after_history(
    motors: actuator.Motors, commands: Any, cadences: Any, timestep: float, history: int
) -> list[Any]:
    """Pass commands through the servos' rate and acceleration limits, and drop the first `history` steps.

    Args:
        motors: The servos, in the same array library as the commands.
        commands: An array or a tensor, (history + steps, ..., motors).
        cadences: Likewise, from `actuator.cadence_of`.
        timestep: Of the physics, in s.
        history: The steps that only bring the servos to the state that they were in at the start.

    Returns:
        The targets at each of the remaining steps.
    """
    return list(actuator.inner_targets(motors, commands, cadences, timestep))[history:]
