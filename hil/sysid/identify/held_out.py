"""How well a robot file predicts motion that it was not fitted to."""

from dataclasses import dataclass, replace

import numpy as np

from hil.data.windows import Windows
from hil.fitting.fit import Fit
from hil.fitting.replay import Replay
from hil.stats import Values
from sim_train.scene import Scene


@dataclass(frozen=True)
class HeldOut:
    """The joints' positions, (windows, ticks + 1, joints). Both replays start from the same readings."""

    windows: Windows
    measured: Values
    before: Values
    after: Values

    @staticmethod
    def of(windows: Windows, before: Scene, after: Scene) -> "HeldOut":
        measured = windows.sensors["joint_pos"][:, windows.lead :]
        replayed = (
            np.concatenate([measured[:, :1], _replay(each, windows)], axis=1) for each in (before, after)
        )
        return HeldOut(windows, measured, *replayed)

    def errors(self, replayed: Values) -> Values:
        """Each joint's RMS."""
        return np.sqrt(np.square(replayed - self.measured)[:, 1:].mean((0, 1)))

    def error(self, replayed: Values) -> float:
        return float(np.sqrt(np.square(self.errors(replayed)).mean()))


def _replay(scene: Scene, windows: Windows) -> Values:
    """As the robot file has it, its delay included. Only what no sensor reads is fitted."""
    delay = np.full(len(windows), sum(scene.robot.uncertainty.delay) / 2)
    fit = Fit(Replay(scene, replace(windows, delay=delay)))
    fit.settle(fit.replay.states.unmeasured, 3)
    return (fit.replay.measured - fit.misses * fit.replay.noise)[..., : len(scene.robot.joints)]
