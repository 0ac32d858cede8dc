"""`hil identify`: from recordings to a new robot file, and the proof that it is better."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from deploy.finding import Finding
from deploy.robot import Realness
from firmware_bridge.errors import InputError
from hil.data.motion_runs import Logged, read_logged
from hil.data.windows import Windows, cut, timed_delay
from hil.fitting.states import base_imu
from hil.fitting.unknowns import sliding_joints
from hil.sysid.identify.fitted_robot import fitted_robot
from hil.sysid.identify.held_out import HeldOut
from hil.sysid.identify.parameters import Parameter, findings_of, parameters_of
from hil.sysid.identify.quantities import LONGEST_DELAY, Quantity, quantities
from hil.sysid.identify.replay import FreeReplay
from hil.sysid.identify.solve import Estimate, solve
from sim_train.physics.model import Model, floor_pairs
from sim_train.progress import Progress, silent
from sim_train.robot_file import Robot
from sim_train.scene import Scene

IN_THE_AIR_S, ON_A_FLOOR_S = 0.25, 0.08  # of a window; contacts soon part any two robots
LONGEST_WINDOW_S = 60.0
FEWEST_WINDOWS = 5
_MOST_WINDOWS, _MOST_TICKS = 250, 8000
_ENOUGH_WINDOWS = 16  # whose scatter gives the intervals
_IN_THE_DELAY = "it is shorter than a row of the log, so it counts as delay"
_HELD_OUT_EVERY, _HELD_OUT_OVERLAP = 5, 0.75


@dataclass(frozen=True)
class Identification:
    robot: Robot
    parameters: dict[str, Parameter]
    findings: list[Finding]
    held_out: HeldOut
    window: float  # s, of the held-out replays
    windows: int  # that were fitted
    units: dict[str, str]  # of each joint
    realness: list[Realness]

    @property
    def error_before(self) -> float:
        return self.held_out.error(self.held_out.before)

    @property
    def error_after(self) -> float:
        return self.held_out.error(self.held_out.after)

    def as_json(self) -> dict[str, Any]:
        errors = (self.held_out.errors(each).tolist() for each in (self.held_out.before, self.held_out.after))
        return {
            "parameters": {name: asdict(each) for name, each in self.parameters.items()},
            "held_out_error_before": self.error_before,
            "held_out_error_after": self.error_after,
            "held_out_errors": {
                name: {"before": before, "after": after}
                for name, before, after in zip(self.units, *errors, strict=True)
            },
            "window": self.window,
            "windows": self.windows,
            "held_out_windows": len(self.held_out.windows),
            "findings": [each.model_dump(exclude_none=True) for each in self.findings],
            "realness": [each.model_dump() for each in self.realness],
        }


def identify(
    robot: Robot,
    recordings: Sequence[Path],
    *,
    held_out: Sequence[Path] = (),
    window: float | None = None,
    fixed_base: bool = False,
    known: Sequence[str] = (),
    progress: Progress = silent,
) -> Identification:
    """With no `held_out` recordings, every fifth window is held out."""
    if window is not None and not 0 < window <= LONGEST_WINDOW_S:
        raise InputError(f"The window is in seconds, above 0 and at most {LONGEST_WINDOW_S:g}, not {window}.")
    if both := set(map(Path.resolve, recordings)) & set(map(Path.resolve, held_out)):
        raise InputError(f"{both.pop()} is both fitted and held out. Give it only once.")
    logged = read_logged(robot.spec, recordings)
    tested = read_logged(robot.spec, held_out) if held_out else logged
    return identify_logged(robot, logged, tested, window, fixed_base, known, progress)


def identify_logged(
    robot: Robot,
    logged: Logged,
    tested: Logged,
    window: float | None = None,
    fixed_base: bool = False,
    known: Sequence[str] = (),
    progress: Progress = silent,
) -> Identification:
    scene = logged.scene(robot, fixed_base)
    model, timed = replayable(scene), timed_delay(logged.episodes)
    window = window or (ON_A_FLOOR_S if floor_pairs(model.mj) else IN_THE_AIR_S)
    windows = _windows(logged, scene, min(window, max(ON_A_FLOOR_S, logged.seconds / _ENOUGH_WINDOWS)), 0.0)
    if len(windows) < FEWEST_WINDOWS:
        raise _too_little(logged)
    if tested is logged:
        rows = range(len(windows))
        unseen = windows.some(rows[_HELD_OUT_EVERY // 2 :: _HELD_OUT_EVERY])
        windows = windows.some([row for row in rows if row % _HELD_OUT_EVERY != _HELD_OUT_EVERY // 2])
    else:
        unseen = _windows(tested, tested.scene(robot, fixed_base), window, _HELD_OUT_OVERLAP)

    listed = quantities(model, windows, timed, known)
    estimate = solve(FreeReplay(scene, windows, listed), timed is None and "delay" not in known, progress)
    if timed is None and _lag_is_too_short(listed, estimate, scene.robot.period):
        listed = [replace(each, held=_IN_THE_DELAY) if each.name == "motor_lag" else each for each in listed]
        estimate = solve(FreeReplay(scene, windows, listed), False, progress, estimate.values)
    fitted = fitted_robot(robot, listed, estimate)
    progress("Replaying the held-out motion", None, "")
    proof = HeldOut.of(unseen, tested.scene(robot, fixed_base), tested.scene(fitted, fixed_base))
    findings = list(findings_of(listed, estimate))
    if proof.error(proof.after) > 1.05 * proof.error(proof.before):
        detail, fix = (
            "The fit predicts the held-out motion worse.",
            "Keep the old file, and record richer motion.",
        )
        findings.insert(0, Finding(kind="worse", detail=detail, fix=fix))
    sliding = sliding_joints(model)
    return Identification(
        robot=fitted,
        parameters=parameters_of(listed, estimate, timed is not None),
        findings=findings,
        held_out=proof,
        window=unseen.ticks * tested.host.period,
        windows=len(windows),
        units={name: "m" if name in sliding else "rad" for name in robot.spec.joints},
        realness=list(dict.fromkeys(logged.realness + tested.realness)),
    )


def _lag_is_too_short(listed: Sequence[Quantity], estimate: Estimate, period: float) -> bool:
    """Readings cannot tell a lag within one period from a delay. The model's own errors would decide."""
    lags = (
        value
        for each, value in zip(listed, estimate.values, strict=True)
        if each.name == "motor_lag" and not each.held
    )
    return next(lags, period) < period


def replayable(scene: Scene) -> Model:
    model = Model(scene.for_rig())
    if model.floating and not base_imu(model):
        raise InputError(
            f"The recordings have no orientation and gyro of {scene.robot.name}'s floating base. Map them, "
            "or if the base was held still with the legs in the air, pass --fixed-base."
        )
    return model


def _windows(logged: Logged, scene: Scene, seconds: float, overlap: float) -> Windows:
    """Shorter ones, where no unbroken stretch is that long."""
    longest_delay = LONGEST_DELAY + (timed_delay(logged.episodes) or 0)
    longest = max((len(each.command) for each in logged.episodes), default=0) * scene.robot.period
    seconds = min(seconds, longest - longest_delay - 5 * scene.robot.period)
    while seconds >= scene.robot.period:
        most = max(_ENOUGH_WINDOWS, min(_MOST_WINDOWS, round(_MOST_TICKS / (seconds * scene.robot.rate))))
        if windows := cut(
            logged.episodes, scene.robot, seconds, most, longest_delay=longest_delay, overlap=overlap
        ):
            return windows
        seconds /= 2
    raise _too_little(logged)


def _too_little(logged: Logged) -> InputError:
    return InputError(
        f"The recordings hold {logged.seconds:.2g} s in {len(logged.episodes)} episodes, "
        "with too little unbroken "
        "motion to replay. Record a few seconds more, such as with `driftgate excite`."
    )
