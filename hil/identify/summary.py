"""A fit as people read it: each parameter with its interval, and which ones are unidentifiable."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy.sparse.csgraph import connected_components

from deploy.checks import Finding
from hil.identify.priors import KNOWN, TIMED, FitPlan
from hil.stats import Z_90, Values
from hil.sysid.core.least_squares import Linearisation
from hil.sysid.core.parameters import COM_SHIFTS, Parameter, ParameterSet, is_factor
from sim_train.sim.actuator import motors_of
from sim_train.world.ground import ground_pairs
from sim_train.world.randomization import QUANTITIES

# A parameter is determined if the fit shrinks its prior's standard deviation to under this share, and its
# interval reaches less than this share of the value itself either way.
DETERMINED = 0.5
_NEGLIGIBLE = 0.25  # of the prior's standard deviation: an interval this narrow will do for a value near 0
_LEAST_STD = 0.25  # of a parameter's tolerance: the fit's own discretisation allows no less
_CONFOUNDED = 0.5  # the correlation above which two parameters cannot be told apart
_LISTED_GROUPS = 5  # of confounded parameters, in one message
_UNITS = {
    "delay": "s",
    "motor_lag": "s",
    "mass": "kg",
    "kp": "{torque}/{length}",
    "kd": "{torque} s/{length}",
    "damping": "{torque} s/{length}",
    "friction": "{torque}",
    "backlash": "{length}",
    "motor_speed": "{length}/s",
    "rate_limit": "{length}/s",
    "acceleration_limit": "{length}/s^2",
    "armature": "{inertia}",
    **dict.fromkeys(("centre", *COM_SHIFTS), "m"),
}


@dataclass(frozen=True)
class FittedParameter:
    """One parameter of a fit, in SI units.

    Attributes:
        value: The estimate.
        low: The lower end of its 90% interval.
        high: The upper end of that interval.
        determined: Whether the motion identified it by itself. If not, the value leans on the prior.
        before: Its value in the robot file that the fit started from.
        unit: Its unit, or nothing for a plain factor.
        note: Why it is undetermined, if it is.
    """

    value: float
    low: float
    high: float
    determined: bool
    before: float
    unit: str
    note: str


class Summary:
    """The posterior of a fit, from its last linearisation. Each array follows the `ParameterSet`.

    Attributes:
        values: The estimates, in the fit's own units.
        std: Their standard deviations, in the same units.
        prior_std: The prior's standard deviations. They are 0 for the parameters that were held.
        conditional_ratio: Each one's posterior standard deviation if all the others were known, over its
            prior's. Near 1, the motion did not excite it.
    """

    def __init__(
        self, parameters: ParameterSet, plan: FitPlan, values: Values, linear: Linearisation
    ) -> None:
        self._parameters = parameters
        self._plan = plan
        self.values = values
        self.prior_std = plan.prior.std
        correlation = plan.prior.correlation
        assert correlation is not None

        # Until `statistical_std` below, every parameter is in units of its prior's standard deviation.
        information = linear.information().matrix * np.outer(self.prior_std, self.prior_std)
        self.conditional_ratio = 1 / np.sqrt(information.diagonal() + 1)
        self._covariance = np.linalg.inv(information + np.linalg.inv(correlation))
        # The model's errors repeat from window to window, so that covariance is too small. A sandwich
        # estimate, from how the log-likelihood's gradient scatters between segments, does show them.
        scores = [linear.information(part).gradient(values) * self.prior_std for part in linear.segments()]
        sandwich_ratio = (np.array(scores) @ self._covariance).std(0) * len(scores) ** 0.5
        direction = plan.force_scale_direction(parameters, values)
        self._covariance += _missing_covariance(direction, correlation, self._covariance)
        self._marginal_ratio = np.sqrt(self._covariance.diagonal())

        statistical_std = np.maximum(self._marginal_ratio, sandwich_ratio) * self.prior_std
        discretisation_std = _LEAST_STD * parameters.tolerance
        discretisation_std[parameters.indices["armature"]] += _armature_bias(parameters, values)
        self.std: Values = np.hypot(statistical_std, discretisation_std)

    def parameters(self) -> dict[str, FittedParameter]:
        """Describe each parameter that a user should see, by its name, such as "friction:knee"."""
        model = self._parameters.model
        confounded = set[int]().union(*self._confounded_groups())
        described = {}
        for index, parameter in enumerate(self._parameters.entries):
            if not self._is_reported(index):
                continue
            fitted = self._describe(index, index in confounded)
            is_of_base = model.floating and parameter.column == 0
            # Every link has three shifts of its centre of mass. Few are determined, and the rest are clutter.
            if parameter.kind not in COM_SHIFTS or is_of_base or fitted.determined:
                described[self._name(index)] = fitted
        if ground_pairs(model.mj):
            low, high = model.scene.robot.uncertainty.contact_friction
            centre = (low + high) / 2
            why = "the fit treats the ground's reaction forces as unknown"
            described["contact_friction"] = FittedParameter(centre, low, high, False, centre, "", why)
        return described

    def findings(self) -> Iterator[Finding]:
        """Yield the fit's caveats: an unknown force scale, confounded parameters, and values at a bound."""
        parameters = self._parameters
        if not self._plan.knows_force_scale(parameters):
            yield Finding(
                kind="only_ratios",
                detail="Motion gives only the ratios of gains, inertias and friction, since scaling them "
                "all changes nothing. Their sizes rely on the model's masses being right "
                f"to {QUANTITIES['mass'].prior:.0%}.",
                fix="If you have weighed the bodies, put that in the model and pass --known mass.",
            )
        groups = self._confounded_names()
        if groups:
            listed = "; ".join(" with ".join(names) for names in groups[:_LISTED_GROUPS])
            if len(groups) > _LISTED_GROUPS:
                listed += f", and {len(groups) - _LISTED_GROUPS} more groups"
            yield Finding(
                kind="inseparable",
                detail=f"Only the ratios or sums within these groups are known: {listed}.",
                fix="Measure one of a group, and pass it as --known. The robot file fits either way.",
            )
        for index, value in enumerate(self.values):
            least = parameters.lower_bound[index]
            at_lower_bound = value <= least and least != 0  # a friction or a lag of zero is nothing odd
            if at_lower_bound or value >= parameters.upper_bound[index]:
                bound = self._describe(index, is_confounded=False).value
                yield Finding(
                    kind="at_a_bound",
                    detail=f"{self._name(index)} stopped at its bound, {bound:.4g}.",
                    fix="Check the log's units and signs, and the model, then fit again from the new file.",
                )

    def _name(self, index: int) -> str:
        """The motors' lags share one name, as a robot file has one lag for all."""
        parameter = self._parameters.entries[index]
        return parameter.kind if parameter.kind == "motor_lag" else parameter.name

    def _is_reported(self, index: int) -> bool:
        return (
            self.prior_std[index] > 0
            or self._plan.why_fixed[index] in (KNOWN, TIMED)
            or self._parameters.entries[index].kind == "motor_strength"
        )

    def _half_width(self, index: int) -> float:
        """How far the 90% interval reaches either way, in the fit's own units."""
        parameters = self._parameters
        why_fixed = self._plan.why_fixed[index]
        if why_fixed == KNOWN:
            return 0.0
        is_estimated = why_fixed in ("", TIMED)
        half_width = Z_90 * (self.std[index] if is_estimated else parameters.prior_std[index])
        # Encoder noise passes for an acceleration that took no force, so slow motion fits an armature near
        # zero with false confidence. Such a value gets the prior's interval.
        near_zero = min(half_width, DETERMINED * parameters.nominal[index])
        if parameters.entries[index].kind == "armature" and self.values[index] < near_zero:
            return Z_90 * self.prior_std[index]
        return half_width

    def _is_determined(self, index: int) -> bool:
        why_fixed = self._plan.why_fixed[index]
        if why_fixed:
            return why_fixed == TIMED
        size = 1.0 if is_factor(self._parameters.entries[index].kind) else abs(self.values[index])
        is_narrow = self._half_width(index) < max(DETERMINED * size, _NEGLIGIBLE * self.prior_std[index])
        return bool(self._marginal_ratio[index] < DETERMINED and is_narrow)

    def _describe(self, index: int, is_confounded: bool) -> FittedParameter:
        parameters = self._parameters
        parameter = parameters.entries[index]
        estimate = self.values[index]
        half_width = self._half_width(index)
        figures = np.array(
            [estimate, estimate - half_width, estimate + half_width, parameters.nominal[index]]
        )
        figures = figures.clip(parameters.lower_bound[index], parameters.upper_bound[index])
        scale, offset = _to_si_units(parameters, parameter)
        value, low, high, before = (parameters.physical(parameter.kind, figures) * scale + offset).tolist()
        determined = self._is_determined(index)
        if determined:
            note = ""
        elif self._plan.why_fixed[index]:
            note = self._plan.why_fixed[index]
        elif is_confounded:
            note = "the data cannot separate it from other parameters"
        else:
            note = "this motion excites it too little"
        return FittedParameter(value, low, high, determined, before, _unit(parameters, parameter), note)

    def _confounded_groups(self) -> list[list[int]]:
        """Groups of parameters in which some would be determined, if only the others were known."""
        excited = self.conditional_ratio < DETERMINED
        confounded = excited & (self._marginal_ratio >= DETERMINED)
        correlation = self._covariance / np.outer(self._marginal_ratio, self._marginal_ratio)
        linked = (np.abs(correlation) > _CONFOUNDED) & np.outer(confounded, excited)
        count, labels = connected_components(linked, directed=False)
        groups = (np.flatnonzero(labels == label) for label in range(count))
        return [group.tolist() for group in groups if confounded[group].any()]

    def _confounded_names(self) -> list[list[str]]:
        """Those groups by name, the smallest first."""
        groups = []
        for group in self._confounded_groups():
            names = list(dict.fromkeys(map(self._name, group)))
            if len(names) > 1:
                groups.append(names)
        return sorted(groups, key=len)


def _missing_covariance(direction: Values, correlation: Values, covariance: Values) -> Values:
    """The covariance to add, so that the fit is no surer than its prior along an unidentifiable direction.

    What the fit seems to know along it comes only from the numerical errors of its Jacobian.
    """
    information_vector = np.linalg.solve(correlation, direction)
    prior_precision = max(float(information_vector @ direction), 1e-12)
    fitted_variance = information_vector @ covariance @ information_vector / prior_precision**2
    missing_variance = max(1 / prior_precision - fitted_variance, 0.0)
    return missing_variance * np.outer(direction, direction)


def _armature_bias(parameters: ParameterSet, values: Values) -> Values:
    """Each joint's error of inertia from the simulator's discrete steps.

    A drive's damping torque is held for a step, so it lags, and acts like kd timestep / 2 less inertia.
    """
    model = parameters.model
    damping = np.zeros(len(model.dof_index))
    damping[model.actuated] = motors_of(model.scene.robot, parameters.by_kind(values), np.array).kd
    return damping * model.mj.opt.timestep / 2


def _to_si_units(parameters: ParameterSet, parameter: Parameter) -> tuple[float, float]:
    """The scale and the offset that turn a factor or a shift into the quantity itself."""
    model = parameters.model
    kind = parameter.kind
    body = parameter.column + 1  # MuJoCo's body 0 is the world
    if kind in COM_SHIFTS:
        return 1.0, float(model.mj.body_ipos[body, COM_SHIFTS.index(kind)])
    if kind == "mass":
        return float(model.mj.body_mass[body]), 0.0
    if kind == "centre":
        return float(np.linalg.norm(model.mj.body_ipos[body])), 0.0
    if QUANTITIES[kind].per != "motor":
        return 1.0, 0.0
    motor = model.scene.robot.actuators[str(parameter.part)]
    scales = {
        "kp": motor.kp * motor.kp_factor,
        "kd": motor.kd * motor.kd_factor,
        "motor_strength": motor.strength,
        "motor_speed": motor.no_load_speed,
        "rate_limit": motor.rate_limit,
        "acceleration_limit": motor.acceleration_limit,
    }
    return scales.get(kind) or 1.0, 0.0


def _unit(parameters: ParameterSet, parameter: Parameter) -> str:
    slides = parameter.part in parameters.model.sliding_joints
    length, torque, inertia = ("m", "N", "kg") if slides else ("rad", "N m", "kg m^2")
    return _UNITS.get(parameter.kind, "").format(length=length, torque=torque, inertia=inertia)
