"""A replay in which the whole model may change."""

from collections.abc import Mapping, Sequence

import numpy as np
import torch
from numpy.typing import NDArray

from hil.data.windows import Windows
from hil.fitting.replay import Replay
from hil.fitting.unknowns import Unknowns
from hil.stats import Values
from hil.sysid.identify.quantities import SCALED, Quantity, body_names, sets_the_scale
from sim_train.physics.model import may_collide
from sim_train.scene import Scene

_STEP_SHARE = 0.4  # of a belief's width, which is too wide for a finite difference


class FreeReplay(Replay):
    def __init__(self, scene: Scene, windows: Windows, quantities: Sequence[Quantity]) -> None:
        super().__init__(scene, windows)
        self._quantities, self._delay = quantities, np.nan
        self.unknowns = Unknowns(self.model, [each.unknown for each in quantities])
        self.unknowns.steps *= _STEP_SHARE
        self._inertia, self._plant.is_ideal = self.model.mj.body_inertia.copy(), False
        motors = [scene.robot.actuators[name] for name in scene.robot.actuated]
        self._stiffness = np.array([each.kp * each.kp_factor for each in motors])

    def reach(self) -> NDArray[np.bool_]:
        """Limbs that hang from the world, and touch nothing, do not feel each other."""
        mj, reach = self.model.mj, super().reach()
        reach[[bool(each.held) for each in self._quantities]] = False
        if self.model.floating or mj.neq or mj.ntendon or may_collide(mj):
            return reach
        limbs = mj.dof_treeid[self.model.dof_index]
        joints = dict(zip(self.model.scene.robot.joints, limbs, strict=True))
        bodies = dict(zip(body_names(self.model), mj.body_treeid[1:], strict=True))
        for row, each in zip(reach, self.unknowns.all, strict=True):
            if each.part:
                row &= (
                    np.tile(limbs, 2)
                    == (bodies if each.kind in ("mass", "inertia", "centre") else joints)[each.part]
                )
        return reach

    def scaled(self) -> NDArray[np.bool_]:
        """The masses and forces, which can all grow together unseen. None, if one of them is known."""
        if sets_the_scale(self._quantities):
            return np.zeros(len(self._quantities), bool)
        free = {each.name for each in self._quantities if not each.held}
        return np.array(
            [
                each.name in free
                and (kind := each.unknown.kind) in SCALED
                and not (kind in ("kp", "kd") and f"motor_strength:{each.unknown.part}" in free)
                for each in self._quantities
            ]
        )

    def _configure(self, named: Mapping[str, Values]) -> None:
        mj, dofs, expand = self.model.mj, self.model.dof_index, self._physics.batch.expand
        if named["delay"][0] != self._delay:
            self._delay = named["delay"][0]
            self.delay_by(np.full(len(self.windows), self._delay))
        # The plant scales these two by its factors, and hands them on.
        mj.body_inertia[1:] = self._inertia[1:] * named["inertia"][:, None]
        mj.dof_damping[dofs] = named["damping"]
        self._plant.parameters["damping"].fill_(1.0)
        expand("dof_armature")[:, dofs] = named["armature"]
        expand("body_ipos")[:, 1:] = centres(mj.body_ipos[1:], named)
        self._plant.dead_zone.copy_(torch.tensor(self._stiffness * named["kp"] * named["backlash"] / 2))
        super()._configure({kind: each for kind, each in named.items() if kind != "damping"})


def centres(modelled: Values, named: Mapping[str, Values]) -> Values:
    """Each body's centre of mass, in its own frame."""
    moved = modelled * named["centre"][:, None]
    if "centre_x" in named:
        moved[0, :2] = named["centre_x"][0], named["centre_y"][0]
    return moved
