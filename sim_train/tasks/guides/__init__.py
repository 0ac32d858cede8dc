"""Hand-made controllers that are good enough to start from. Training imitates one at first, then lets go.

Random actions seldom make a stride, or put a tool behind a cube, so without them most of a training is spent
on finding the first one.
"""

from sim_train.robots.load import RobotModel

DAMPING = 0.05  # of a limb's length: it bounds the joints' motion where the limb is straight


def takes_positions(robot: RobotModel) -> bool:
    """Say whether every motor follows a position, as the guides need."""
    return all(motor.mode == "position" for motor in robot.spec.actuators.values())
