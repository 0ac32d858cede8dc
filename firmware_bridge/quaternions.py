"""Single rotations in numpy, as wxyz quaternions."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

Vector = NDArray[np.float64]

NO_TURN = (1.0, 0.0, 0.0, 0.0)


def multiply(a: Vector, b: Vector) -> Vector:
    (w, x, y, z), (s, t, u, v) = a.tolist(), b.tolist()
    return np.array(
        [
            w * s - x * t - y * u - z * v,
            w * t + x * s + y * v - z * u,
            w * u - x * v + y * s + z * t,
            w * v + x * u - y * t + z * s,
        ]
    )


def inverse(turn: Vector) -> Vector:
    return turn * (1, -1, -1, -1)


def rotate(turn: Vector, vector: Vector) -> Vector:
    return multiply(multiply(turn, np.array([0.0, *vector])), inverse(turn))[1:]


def about(axis_times_angle: Sequence[float] | Vector) -> Vector:
    angle = math.hypot(*axis_times_angle)
    return np.array([math.cos(angle / 2), *np.multiply(axis_times_angle, np.sinc(angle / math.tau) / 2)])


def of_angles(roll: float, pitch: float, yaw: float) -> Vector:
    """About the fixed x, y and z axes, in that order."""
    return multiply(about((0, 0, yaw)), multiply(about((0, pitch, 0)), about((roll, 0, 0))))


def between(start: Vector, end: Vector) -> Vector:
    """The shortest turn from one orientation to another, as axis times angle in their own frame."""
    turn = multiply(inverse(start), end)
    size = float(np.linalg.norm(turn[1:]))
    return turn[1:] * (math.copysign(2, turn[0]) * math.atan2(size, abs(turn[0])) / size if size else 0.0)


def best_turn(sources: Vector, targets: Vector) -> Vector:
    """The rotation that takes the rows of `sources` nearest to those of `targets`, by least squares."""
    gain = np.zeros((4, 4))
    for source, target in zip(sources, targets, strict=True):
        left = np.array([multiply(np.array([0.0, *target]), basis) for basis in np.eye(4)])
        right = np.array([multiply(basis, np.array([0.0, *source])) for basis in np.eye(4)])
        gain += left @ right.T
    turn = np.linalg.eigh(gain + gain.T)[1][:, -1]
    return turn * math.copysign(1, turn[0])
