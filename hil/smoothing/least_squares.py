"""Least squares over a path and a few unknowns. A miss involves only nearby poses, so it is banded."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.linalg import cholesky_banded
from scipy.linalg.lapack import dtbtrs

from hil.stats import Values

FREEDOM = 4.0  # of Student's t
_WIDEST = 3  # poses in one miss


@dataclass(frozen=True)
class Term:
    """Misses in standard deviations, with their slopes."""

    every: int  # poses from one time to the next. The first time involves the first poses
    by_path: Values  # (times, rows, poses times nv)
    by_value: Values  # (times, rows, unknowns)
    miss: Values  # (times, rows)

    def times(self, factor: Values) -> "Term":
        column = factor[..., None]
        return Term(self.every, self.by_path * column, self.by_value * column, self.miss * factor)

    def after(self, path: Values, values: Values) -> Values:
        """The misses once the path and the unknowns have changed by this much."""
        first = self.every * np.arange(len(self.miss))
        poses = first[:, None] + np.arange(self.by_path.shape[-1] // path.shape[1])
        moved = np.matvec(self.by_path, path[poses].reshape(len(poses), -1))
        return self.miss + moved + self.by_value @ values


class Eliminated:
    """With the best path, a change x of the unknowns leaves squared misses of [x, 1] `form` [x, 1]."""

    def __init__(self, terms: Sequence[Term], stiffness: Values) -> None:
        """`stiffness` is (poses, nv), and holds the path where no miss does."""
        poses, nv = self._shape = stiffness.shape
        band = np.zeros((poses, nv, _WIDEST * nv))
        width = terms[0].by_value.shape[-1] + 1
        coupling, form = np.zeros((poses, nv, width)), np.zeros((width, width))
        band[..., 0] = stiffness
        for term in terms:
            rest = np.concatenate([term.by_value, term.miss[..., None]], axis=-1)
            columns = np.flatnonzero(rest.any((0, 1)))
            used = columns if 2 * len(columns) < width else slice(None)  # most terms involve few unknowns
            rest = rest[..., used]
            own, shared = _diagonals(term.by_path.mT @ term.by_path), term.by_path.mT @ rest
            for pose in range(own.shape[1] // nv):
                rows = slice(pose * nv, (pose + 1) * nv)
                band[pose :: term.every][: len(own), :, : own.shape[2]] += own[:, rows]
                coupling[pose :: term.every][: len(own), :, used] += shared[:, rows]
            rest, kept = rest.reshape(term.miss.size, -1), np.arange(width)[used]
            form[np.ix_(kept, kept)] += rest.T @ rest
        self._factor = cholesky_banded(band.reshape(poses * nv, -1).T, lower=True, check_finite=False)
        self._coupling = _divide(coupling, self._factor.T.reshape(band.shape))
        self.form: Values = form - self._coupling.T @ self._coupling

    def path_change(self, values: Values) -> Values:
        pull = self._coupling @ np.r_[values, 1]
        return -dtbtrs(self._factor, pull[:, None], uplo="L", trans="T")[0].reshape(self._shape)


def trust(squares: Values) -> Values:
    """The weight of a miss whose square this is."""
    return np.minimum(1, (FREEDOM + 1) / (FREEDOM + squares))


def _divide(columns: Values, factor: Values) -> Values:
    """By a banded lower factor, a pose at a time. LAPACK takes one column at a time, and is far slower."""
    poses, nv, width = factor.shape
    sheared = np.pad(factor, ((0, 0), (0, 0), (0, 1))).reshape(poses, -1)[:, : nv * width]
    blocks = np.triu(sheared.reshape(poses, nv, width)).mT
    inverses, columns = np.linalg.inv(blocks[:, :nv]), np.pad(columns, ((0, _WIDEST), (0, 0), (0, 0)))
    rows = columns.reshape(-1, columns.shape[-1])
    for pose, (inverse, below) in enumerate(zip(inverses, blocks[:, nv:], strict=True)):
        columns[pose] = inverse @ columns[pose]
        rows[(pose + 1) * nv : (pose + _WIDEST) * nv] -= below @ columns[pose]
    return rows[: poses * nv]


def _diagonals(matrices: Values) -> Values:
    """Each row, from its diagonal element on."""
    count, width, _ = matrices.shape
    sheared = np.zeros((count, width * (2 * width + 1)))
    sheared[:, : 2 * width**2].reshape(count, width, -1)[..., :width] = matrices
    return sheared.reshape(count, width, -1)[..., :width]
