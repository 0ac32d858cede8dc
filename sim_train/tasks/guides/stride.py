"""A hand-made walking controller, for training to start from."""

import math
from collections.abc import Sequence

import mujoco
import numpy as np
import torch
from torch import Tensor

from sim_train.robots.geometry.legs import leg_bodies
from sim_train.robots.load import RobotModel
from sim_train.tasks.guides import DAMPING
from sim_train.world.model import standing_pose

# Shares of a cycle by which the targets lead the clock, since the joints lag behind them.
_STRIDE_LEAD = 1 / 8
_LIFT_LEAD = 1 / 16
# Shares of the body's lean by which a foot moves: a swinging one to catch it, a standing one to right it.
_CATCH = 0.6
_RIGHT = 0.3
LIFT_OFF = 0.5  # of its lift, by which a swinging foot should bear nothing


class StrideGuide:
    """Steps on the clock, after Raibert, with kinematics that are linear about the standing pose.

    Each foot swings ahead by what the command covers in a stance, and further if the body is too fast or
    leans. The standing legs push back against the weight that would make their motors sag.

    Args:
        robot: A robot with feet.
        imu: The site in whose frame the commands are.
        foot_leads: The share of a cycle by which each foot leads the clock.
        gait: The clock's frequency, in Hz.
        lift: How high a foot rises, in m.
        level_soles: Keep each sole level, and turn it with the command. A point foot has no need of that.
    """

    def __init__(
        self,
        robot: RobotModel,
        imu: str,
        foot_leads: Sequence[float],
        gait: float,
        lift: float,
        *,
        level_soles: bool,
    ) -> None:
        spec = robot.spec
        model, standing = standing_pose(spec, robot.mjcf)
        mujoco.mj_comPos(model, standing)
        to_base = standing.site(imu).xmat.reshape(3, 3).T
        motors = [model.joint(name) for name in spec.actuated]
        dofs = [motor.dofadr[0] for motor in motors]
        stiffness = np.array([motor.kp * motor.kp_factor for motor in spec.actuators.values()])
        weight = model.body_mass[1:].sum() * -model.opt.gravity[2]  # N
        centre_of_mass = standing.subtree_com[1]
        legs = leg_bodies(model, spec.feet)
        feet = np.array([standing.site(foot).xpos for foot in spec.feet])
        bodies = [model.site(foot).bodyid[0] for foot in spec.feet]
        loaded = standing.xpos[bodies] if level_soles else feet  # a sole takes its load through the ankle
        half_stance = 1 / (4 * gait)  # s
        phases = np.array(foot_leads)

        lifts, strides, supports = [], [], []
        for index, (body, leg) in enumerate(zip(bodies, legs, strict=True)):
            is_own = [motor.bodyid[0] in leg for motor in motors]
            length = float(np.linalg.norm(feet[index] - standing.xpos[leg[0]])) or lift
            turn_weight = length / 2 * level_soles
            moving, turning = np.zeros((2, 3, model.nv))
            mujoco.mj_jac(model, standing, moving, turning, feet[index], body)
            jacobian = np.vstack([to_base @ moving, turn_weight * to_base @ turning])[:, dofs] * is_own
            inverse = np.linalg.solve(jacobian @ jacobian.T + (DAMPING * length) ** 2 * np.eye(6), jacobian)
            x, y, _ = to_base @ (feet[index] - feet.mean(0))
            twists = [[1, 0, 0, 0, 0, 0], [0, 1, 0, 0, 0, 0], [-y, x, 0, 0, 0, turn_weight]]
            lifts.append(lift * inverse[2])
            strides.append(half_stance * np.array(twists) @ inverse)

            # The feet that stand together push towards the centre of mass.
            upward = centre_of_mass - loaded[phases == phases[index]].mean(0)
            force = weight * upward / np.linalg.norm(upward)
            mujoco.mj_jac(model, standing, moving, None, loaded[index], body)
            supports.append(-force @ moving[:, dofs] * is_own / stiffness)

        self._foot_phase = torch.tensor(foot_leads)
        self._speed_per_lean = float(centre_of_mass[2] - feet[:, 2].mean()) / half_stance  # m/s for each rad
        self._home = torch.tensor([spec.joints[name].home for name in spec.actuated])
        self._lifts = torch.tensor(np.array(lifts).tolist())  # (feet, motors)
        self._strides = torch.tensor(np.concatenate(strides).tolist())  # (feet * goals, motors)
        self._supports = torch.tensor(np.array(supports).tolist())  # (feet, motors)

    def commands(self, phase: Tensor, goal: Tensor, velocity: Tensor, down: Tensor, walks: Tensor) -> Tensor:
        """Give the (robots, motors) targets.

        Args:
            phase: (robots,): the clock, in cycles.
            goal: (robots, 3): the commanded forward, sideways and turning speeds.
            velocity: (robots, 3): the base's, in m/s in the IMU's frame.
            down: (robots, 3): the direction of gravity in that frame.
            walks: (robots,): 1 where the robot should step, and 0 where it should stand.
        """
        foot_phase = phase.unsqueeze(1) + self._foot_phase
        swing = (math.tau * (foot_phase + _LIFT_LEAD)).sin().clamp(min=0) * walks.unsqueeze(1)
        ahead = -(math.tau * (foot_phase + _STRIDE_LEAD)).cos()
        is_up = (swing / LIFT_OFF).clamp(max=1)
        is_down = 1 - is_up

        # Each foot's place is given as the speed that would carry it there in half a stance.
        lean = self._speed_per_lean * down[:, None, :2]
        too_fast = (velocity - goal)[:, None, :2]
        balance = too_fast + (_CATCH * is_up - _RIGHT * is_down).unsqueeze(2) * lean
        places = ahead.unsqueeze(2) * goal.unsqueeze(1) + torch.nn.functional.pad(balance, (0, 1))
        load = is_down / is_down.sum(1, keepdim=True).clamp(min=1)
        return self._home + swing @ self._lifts + places.flatten(1) @ self._strides + load @ self._supports
