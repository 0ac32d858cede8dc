"""An estimate as people read it: each parameter with its interval, and what the data could not settle."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.sparse.csgraph import connected_components

from deploy.finding import Finding
from hil.diagnosis.cause import CONFIDENCE
from hil.sysid.identify.quantities import KNOWN, MASS_DOUBT, Quantity, sets_the_scale
from hil.sysid.identify.solve import Estimate

_DETERMINED = 0.5  # of the belief's width before the fit, and of the value itself
_NEGLIGIBLE = 0.25  # of that width: a value near zero may be known this well instead
_TIED = 0.5  # a correlation
_LISTED_TIES = 5


@dataclass(frozen=True)
class Parameter:
    """`low` to `high` is the 90% interval. An undetermined one is mostly the belief before the fit."""

    value: float
    low: float
    high: float
    determined: bool
    before: float  # in the robot file
    unit: str
    note: str  # why it is undetermined


def parameters_of(quantities: Sequence[Quantity], estimate: Estimate, timed: bool) -> dict[str, Parameter]:
    """With `timed`, a firmware measured the delay."""
    spreads, found = np.sqrt(estimate.covariance.diagonal()), {}
    tied = {index for group in _ties(estimate) for index in group}
    for index, (quantity, value) in enumerate(zip(quantities, estimate.values, strict=True)):
        if not quantity.is_reported:
            continue
        unknown, spread = quantity.unknown, spreads[index]
        reach = CONFIDENCE * np.hypot(spread * estimate.widths[index], quantity.floor)
        narrow = reach < max(_DETERMINED * abs(value), _NEGLIGIBLE * estimate.widths[index])
        determined = (spread < _DETERMINED and narrow) or (timed and unknown.kind == "delay")
        reach *= quantity.held != KNOWN
        least = 0.0 if unknown.kind == "motor_lag" else unknown.least
        low, high = np.clip([value - reach, value + reach], least, unknown.most)
        why = "the data cannot tell it from others" if index in tied else "this motion says too little of it"
        found[quantity.name] = Parameter(
            value=float(value * quantity.size),
            low=float(low * quantity.size),
            high=float(high * quantity.size),
            determined=bool(determined),
            before=float(unknown.low * quantity.size),
            unit=quantity.unit,
            note="" if determined else quantity.held or why,
        )
    return found


def findings_of(quantities: Sequence[Quantity], estimate: Estimate) -> Iterator[Finding]:
    if not sets_the_scale(quantities):
        yield Finding(
            kind="only_ratios",
            detail="Motion gives only the ratios of gains, inertias and friction, since scaling them all "
            f"changes nothing. Their sizes lean on the model's masses being right to {MASS_DOUBT:.0%}.",
            fix="If you have weighed the bodies, put that in the model and pass --known mass.",
        )
    groups = (
        [quantities[index].name for index in each if quantities[index].is_reported]
        for each in _ties(estimate)
    )
    if tied := sorted((each for each in groups if len(each) > 1), key=len):
        more = f", and {len(tied) - _LISTED_TIES} more groups" * (len(tied) > _LISTED_TIES)
        yield Finding(
            kind="inseparable",
            detail="Only the ratios or sums within these groups are known: "
            + "; ".join(" with ".join(each) for each in tied[:_LISTED_TIES])
            + f"{more}.",
            fix="Measure one of a group, and pass it as --known. The robot file fits the motion either way.",
        )
    for quantity, value in zip(quantities, estimate.values, strict=True):
        unknown = quantity.unknown
        least = unknown.least if unknown.least and unknown.kind != "motor_lag" else -np.inf
        if quantity.is_reported and min(value - least, unknown.most - value) < 0.05 * unknown.error:
            yield Finding(
                kind="at_a_bound",
                detail=f"{quantity.name} stopped at its bound, {value * quantity.size:.4g}.",
                fix="Check the log's units and signs, and the model, then fit again from the new robot file.",
            )


def _ties(estimate: Estimate) -> list[list[int]]:
    """Groups in which some would be determined if only the others were known."""
    spreads = np.sqrt(estimate.covariance.diagonal())
    felt = estimate.precision.diagonal() > _DETERMINED**-2
    blurred = felt & (spreads >= _DETERMINED)
    linked = np.abs(estimate.covariance / np.outer(spreads, spreads)) > _TIED
    count, labels = connected_components(linked & np.outer(blurred, felt), directed=False)
    groups = (np.flatnonzero(labels == label) for label in range(count))
    return [group.tolist() for group in groups if blurred[group].any()]
