"""The null model: what a healthy robot's fit looks like, and how far its estimates scatter.

A real robot departs from any model by far more than its sensors' noise, and does so in every window. The
fit's own curvature therefore says little of how far an estimate may be out. So the error is measured, in one
of three ways: between the segments of an approved run (`of_approved`), by `hil identify` (`of_fitted_file`),
or on sampled robots (`of_sampled_robots`).
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from firmware_bridge.robot.spec import Scatter
from hil.stats import Values
from hil.sysid.core.least_squares import Information, Prior
from hil.sysid.core.parameters import FRICTION_TOLERANCE, ParameterSet
from hil.sysid.hypotheses import HypothesisSizes, hypotheses_of
from hil.sysid.inverse_dynamics.fit import Fit
from sim_train.world.randomization import QUANTITIES

RESIDUAL = "residual"  # the key for log(unexplained force / total force) of a joint
WORSE_FIT = 2.0  # the factor on an RMS residual that tells one fit from another


@dataclass(frozen=True)
class NullModel:
    """The distribution of a healthy robot's fit. Vectors are in the units of the `ParameterSet`."""

    centre: Values
    half_width: Values  # a healthy robot lies uniformly within this of the centre
    covariance: Values  # of a healthy robot's parameters about the centre, for weighing hypotheses
    smallest: Values  # a smaller departure is no fault, however significant
    bias: Values  # the fit's own error, which is included in `centre`
    scatter: Mapping[str, Scatter]  # by the name of a hypothesis, a joint's `RESIDUAL`, or a measurement
    residual_allowed: Values  # by joint: the logarithm of the factor by which its residual may grow
    by_segments: bool  # the scatter is between segments of one robot's run, and not between robots
    information_seconds: float = np.inf  # of motion, on which it was measured
    segments: Sequence[Information] = ()  # an approved run's, whose own estimates are taken off a new run's
    noise_level: float = 1.0  # of the recording that is judged, as a factor on the declared noise

    @property
    def unbiased_centre(self) -> Values:
        """The values of the healthy robot itself, without the fit's bias."""
        return self.centre - self.bias

    def prior(self) -> Prior:
        """Return the prior for a fit of a healthy robot."""
        return Prior(self.unbiased_centre, np.maximum(self.half_width, self.smallest) / 3**0.5)


def healthy_ranges(parameters: ParameterSet) -> NullModel:
    """Return the null model of training's ranges, with no error measured yet."""
    half_width = (parameters.high - parameters.low) / 2
    return NullModel(
        centre=parameters.low + half_width,
        half_width=half_width,
        covariance=uniform_covariance(half_width),
        smallest=np.zeros(len(parameters)),
        bias=np.zeros(len(parameters)),
        scatter={},
        residual_allowed=np.full(len(parameters.model.dof_index), np.log(WORSE_FIT)),
        by_segments=False,
    )


def uniform_covariance(half_width: Values) -> Values:
    """Return the covariance of independent values, each uniform within its half-width."""
    return np.diag(half_width**2 / 3)


def broad_prior(parameters: ParameterSet) -> Prior:
    """Return a prior for a robot that may be far from its file in every way.

    A position motor's strength and speed only repeat its gain and its damping, and so stay near.
    So does the payload, which repeats its body's mass.
    """
    motors = parameters.model.scene.robot.actuators
    is_redundant = [
        parameter.kind == "payload"
        or (parameter.kind in ("motor_strength", "motor_speed") and motors[str(parameter.part)].kp > 0)
        for parameter in parameters.entries
    ]
    return Prior(
        parameters.nominal, np.where(is_redundant, 0, parameters.prior_std).clip(min=parameters.tolerance)
    )


def residual_names(parameters: ParameterSet) -> list[str]:
    """Return the key of each joint's residual in `NullModel.scatter`."""
    return [f"{RESIDUAL}:{name}" for name in parameters.model.scene.robot.joints]


def of_approved(fit: Fit) -> NullModel:
    """Return the null model of an approved run, from its fit under the `broad_prior`.

    The robot is taken to be exactly as it was, and only a change that matters counts.
    """
    parameters = fit.parameters
    smallest = parameters.tolerance.copy()
    for kind in ("friction", "damping"):
        indices = parameters.indices[kind]
        smallest[indices] = np.maximum(smallest[indices], FRICTION_TOLERANCE * fit.values[indices])
    slack = uniform_covariance(smallest)
    _, covariance = _posterior(parameters, fit.linear.information())
    healthy = healthy_ranges(parameters)
    scatter = _scatter_of_segments(fit, slack)
    # Allow a residual as large as the tolerance on motor strength.
    residuals = np.array([scatter[name].centre for name in residual_names(parameters)])
    harmless = np.log(QUANTITIES["motor_strength"].tolerance) - residuals
    return replace(
        healthy,
        centre=fit.values,
        half_width=np.zeros(len(parameters)),
        covariance=slack + covariance,
        smallest=smallest,
        scatter=scatter,
        residual_allowed=np.maximum(healthy.residual_allowed, harmless),
        by_segments=True,
        segments=[fit.linear.information(windows) for windows in fit.linear.segments()],
    )


def measure_for_file(fit: Fit) -> dict[str, Scatter]:
    """Return a robot file's `[model_error]`, from a fit of its own recordings under the `broad_prior`."""
    parameters = fit.parameters
    scatter = _scatter_of_segments(fit, healthy_ranges(parameters).covariance)
    unbounded, _ = _posterior(parameters, fit.linear.information())
    shifts = fit.values - parameters.nominal
    biases = unbounded - fit.values
    for parameter, shift, bias in zip(parameters.entries, shifts, biases, strict=True):
        update = {"centre": float(shift), "bias": float(bias)}
        scatter[parameter.name] = scatter.get(parameter.name, Scatter()).model_copy(update=update)
    return scatter


def of_fitted_file(parameters: ParameterSet) -> NullModel:
    """Return the null model of a robot within its file's ranges, with the error that `hil identify` saw."""
    scatter = parameters.model.scene.robot.model_error
    healthy = healthy_ranges(parameters)
    stored = [scatter.get(parameter.name, Scatter()) for parameter in parameters.entries]
    shift, bias = np.array([(entry.centre, entry.bias) for entry in stored]).T
    centre = healthy.centre + shift + bias
    return replace(healthy, centre=centre, bias=bias, scatter=scatter, by_segments=True)


@dataclass(frozen=True)
class SampledFit:
    """The fit of a simulated robot whose parameters it was not told."""

    information: Information
    residual: Values
    nominal_residual: Values  # the residual with every randomised parameter set to its nominal value
    truth: Values
    seconds: float


def of_sampled_robots(parameters: ParameterSet, fits: Sequence[SampledFit]) -> NullModel:
    """Return the null model of a robot within training's ranges, with the error that these fits made."""
    healthy = healthy_ranges(parameters)
    bias = _common_bias(parameters, fits, healthy.covariance)
    errors = [
        HypothesisSizes.of(parameters, fit.information, fit.truth + bias, healthy.covariance) for fit in fits
    ]
    sizes, resolutions = np.array([(error.size, error.noise_std) for error in errors]).swapaxes(0, 1)
    typical = np.median(resolutions, axis=0)
    # A robot with a larger `noise_std` than is typical has its error scaled down in proportion.
    spreads = np.sqrt(np.square(sizes / np.maximum(1, resolutions / typical)).sum(0) / (len(fits) - 1))
    scatter = {
        hypothesis.name: Scatter(std=spread, resolution=resolution, parts=len(fits))
        for hypothesis, spread, resolution in zip(hypotheses_of(parameters), spreads, typical, strict=True)
    }
    residuals = np.log([fit.residual for fit in fits])
    # Training's own robots depart from the nominal one by this much force, so the policy has met it.
    covered = np.log([fit.nominal_residual for fit in fits]).max(0) - residuals.mean(0)
    return replace(
        healthy,
        centre=healthy.centre + bias,
        bias=bias,
        scatter=scatter | _residual_scatter(parameters, residuals),
        residual_allowed=np.maximum(healthy.residual_allowed, covered),
        information_seconds=float(np.median([fit.seconds for fit in fits])),
    )


def with_fitted_file(sampled: NullModel, parameters: ParameterSet) -> NullModel:
    """Widen the sampled robots' null model, so that it also holds the robot that their file was fitted to."""
    real = of_fitted_file(parameters)
    scatter = dict(sampled.scatter)
    for name in scatter.keys() & real.scatter.keys():
        simulated, measured = scatter[name], real.scatter[name]
        level = max(simulated.centre, measured.centre) if name.startswith(RESIDUAL) else simulated.centre
        scatter[name] = simulated.model_copy(
            update={"centre": level, "std": max(simulated.std, measured.std)}
        )
    half_width = sampled.half_width + np.abs(sampled.centre - real.centre) / 2
    return replace(
        sampled,
        centre=(sampled.centre + real.centre) / 2,
        bias=(sampled.bias + real.bias) / 2,
        half_width=half_width,
        covariance=uniform_covariance(half_width),
        scatter=scatter,
    )


def _common_bias(parameters: ParameterSet, fits: Sequence[SampledFit], covariance: Values) -> Values:
    """Return the one shift that best explains the fits' gradients g at the truth: (I + C H)^-1 C g."""
    scale = parameters.scale
    matrix = np.sum([fit.information.matrix for fit in fits], axis=0)
    score = np.sum([fit.information.gradient(fit.truth) for fit in fits], axis=0)
    system = np.eye(len(scale)) + (covariance @ matrix) * np.outer(1 / scale, scale)
    return np.linalg.solve(system, covariance @ score / scale) * scale


def _scatter_of_segments(fit: Fit, slack: Values) -> dict[str, Scatter]:
    """Measure each estimate's error by leave-one-out cross-validation.

    Each segment stands against a fit of the others, as a later recording will against a fit of them all.
    `slack` is the covariance by which a healthy robot may differ besides.
    """
    parameters = fit.parameters
    whole = fit.linear.information()
    segments = fit.linear.segments()
    estimates = []
    for windows in segments:
        left_out = fit.linear.information(windows)
        centre, covariance = _posterior(parameters, whole - left_out)
        estimates.append(HypothesisSizes.of(parameters, left_out, centre, slack + covariance))
    mean = HypothesisSizes.mean(estimates)
    scatter = {
        hypothesis.name: Scatter(std=mean.spread[row], resolution=mean.noise_std[row], parts=mean.count[row])
        for row, hypothesis in enumerate(hypotheses_of(parameters))
    }
    residuals = np.log([fit.misfit.by_joint(windows) for windows in segments])
    return scatter | _residual_scatter(parameters, residuals)


def _posterior(parameters: ParameterSet, information: Information) -> tuple[Values, Values]:
    """The mean and the covariance under the `broad_prior`, with no bounds.

    A model that lacks something may well fit best past a bound, and will then do so on later runs too.
    """
    prior = broad_prior(parameters)
    scales = np.outer(prior.std, prior.std)
    covariance = np.linalg.inv(np.eye(len(scales)) + information.matrix * scales) * scales
    return prior.mean + covariance @ information.gradient(prior.mean), covariance


def _residual_scatter(parameters: ParameterSet, logarithms: Values) -> dict[str, Scatter]:
    """Summarise the logarithms of the joints' residuals, which are (samples, joints)."""
    return {
        name: Scatter(centre=column.mean(), std=column.std(ddof=min(1, len(column) - 1)), parts=len(column))
        for name, column in zip(residual_names(parameters), logarithms.T, strict=True)
    }
