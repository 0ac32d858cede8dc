"""What a smoothed fit gets wrong about a robot that another engine moved, as standard deviations."""

import numpy as np

from hil.fitting.unknowns import SLOPE, Unknowns
from hil.stats import Values
from sim_train.physics.model import Model

_SOFT, _DOUBTFUL = 0.004, 0.15  # m of give, and a share of the forces: either takes the errors half way


def smoothed_errors(model: Model, unknowns: Unknowns, give: float, doubted: float) -> Values:
    """They grow towards a replay's with the floor's give, which is modelled roughly, and with the share of
    forces that were `doubted`, and set aside."""
    mj, robot, dofs = model.mj, model.scene.robot, model.dof_index
    limits = [getattr(robot.actuators.get(name), "torque_limit", 0.0) for name in robot.joints]
    stray = np.where(limits, np.multiply(1.5e-4, limits), 5e-4 * mj.dof_M0[dofs])
    least = {"friction": 0.03 * mj.dof_frictionloss[dofs] + stray, SLOPE: 0.005 if model.floating else 0.001}
    if model.floating:
        payload = 0.003 * mj.body_mass.sum()
        least |= {"encoder_offset": 0.002, "mass": 0.01, "payload": payload, "motor_strength": 0.008}
    roughness, errors = max(give, 0) / _SOFT + doubted / _DOUBTFUL, unknowns.error.copy()
    for kind, error in least.items():
        places = unknowns.places[kind]
        errors[places] = np.minimum(errors[places], (error + roughness * errors[places]) / (1 + roughness))
    return errors
