import numpy as np

from hil.stats import rank
from hil.verdict.statistics import GENERAL
from hil.verdict.vs_training import rank_among
from sim_train.baseline import Baseline
from sim_train.losses import Measures

FLOORS = np.full(12, 1e-9)


def robots(rng, count):
    """Twelve statistics, one of them with a long tail."""
    values = rng.normal(size=(count, 12))
    values[:, 0] = np.exp(2 * values[:, 0])
    return values


def test_false_alarms_stay_near_two_percent_over_many_statistics():
    rng, alarms = np.random.default_rng(0), []
    for _ in range(10):
        everyone = robots(rng, 210)
        alarms += [rank(robot, everyone[:200], FLOORS).outside.any() for robot in everyone[200:]]
    assert np.mean(alarms) <= 0.05


def test_a_long_tail_in_one_statistic_does_not_hide_a_shift_in_another():
    robot = np.eye(12)[0] + 9 * np.eye(12)[5]
    assert rank(robot, robots(np.random.default_rng(1), 200), FLOORS).outside.nonzero()[0].tolist() == [5]


def test_a_robot_that_touches_a_floor_is_allowed_a_little_more():
    baseline = Baseline({"return": np.random.default_rng(3).normal(0, 1, (200, 1))}, {}, (0, 1), 1)

    def drifts(value, touches):
        rig = Measures({"return": np.array([value])}, {}, (0, 1))
        return rank_among({"return": GENERAL["return"]}, rig, baseline, touches=touches)[0]["return"].outside

    assert drifts(3.2, touches=False) and not drifts(3.2, touches=True) and drifts(6, touches=True)


def test_a_statistic_that_is_not_a_number_never_passes():
    assert rank(np.full(12, np.nan), robots(np.random.default_rng(2), 200), FLOORS).outside.all()
