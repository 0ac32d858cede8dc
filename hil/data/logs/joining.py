"""Joining a log in which each row holds only some columns, as an export of several topics does."""

import numpy as np
from numpy.typing import NDArray

from hil.stats import Values

_STALE = 2.5  # of a column's own periods; past this, its topic had dropped out


def at_readings(
    time: Values, values: Values, readings: NDArray[np.intp], *, held: bool
) -> tuple[Values, Values]:
    """A column's value at each of the rows `readings`, and how much later than that row it was logged.

    A `held` column, such as a command, keeps its last value, which counts from the reading nearest to it.
    Any other gives its nearest sample. NaN stands for no value, in `values` and in the result.
    """
    own = np.flatnonzero(np.isfinite(time) & np.isfinite(values))
    own = own[np.argsort(time[own], kind="stable")]
    if len(own) < 2 or len(readings) < 2:
        return values[readings], np.zeros(len(readings))
    wanted, logged = time[readings], time[own]
    if held:
        half_period = np.median(np.diff(wanted)) / 2
        chosen = logged.searchsorted(wanted + half_period) - 1
    else:
        chosen = ((logged[:-1] + logged[1:]) / 2).searchsorted(wanted)
    later = logged[chosen] - wanted
    period = max(np.median(np.diff(logged)), np.median(np.diff(wanted)))
    fresh = (chosen >= 0) & (np.abs(later) <= period * (_STALE if held else 0.75))
    return np.where(fresh, values[own[chosen]], np.nan), np.where(fresh, later, 0.0)
