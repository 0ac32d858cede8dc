import gymnasium
import numpy as np
import pytest
import torch
from gymnasium.utils.env_checker import check_env
from small import brief

from firmware_bridge.errors import InputError
from sim_train.gym import TaskEnv


@pytest.mark.parametrize("task", ["cartpole", "quadruped", "arm", "pendubot"])
def test_a_task_is_a_seeded_vector_environment_that_resets_itself(task):
    env = gymnasium.make_vec(f"driftgate/{task}", 3, settings=brief(task))
    env = gymnasium.wrappers.vector.RecordEpisodeStatistics(env)
    first = env.reset(seed=1)[0]
    assert first in env.observation_space
    steps = [env.step(np.zeros(env.action_space.shape, np.float32)) for _ in range(11)]
    assert [bool(step[3].all()) for step in steps] == [False] * 4 + [True] + [False] * 5 + [True]
    assert not steps[5][1].any() and steps[10][4]["episode"]["l"].tolist() == [5] * 3
    assert np.array_equal(env.reset(seed=1)[0], first) and not np.array_equal(env.reset(seed=2)[0], first)


def test_its_observations_are_the_policys_own_features():
    env = TaskEnv("quadruped", 2, settings=["settings.history=2"])
    seen, observe = [], env.agent.policy.observe
    hook = observe.register_forward_pre_hook(lambda _, args: seen.append(args[0]))
    features, state = env.reset(seed=0)[0], torch.zeros(2, observe.state_size)
    for _ in range(4):
        outputs = env.agent.policy(seen[-1] | {"state": state, "noise": torch.zeros(2, 12)})
        np.testing.assert_array_equal(outputs["features"].detach(), features)
        features, state = env.step(outputs["action"].detach().numpy())[0], outputs["next_state"].detach()
    hook.remove()
    with pytest.raises(InputError, match="must be finite"):
        env.step(np.full((2, 12), np.nan))


@pytest.mark.filterwarnings("ignore:.*Box")  # the features have no bounds
@pytest.mark.parametrize("task", ["cartpole", "quadruped", "arm", "pendubot"])
def test_make_gives_one_robot_that_passes_gymnasiums_own_checks(task):
    env = gymnasium.make(f"driftgate/{task}", settings=brief(task))
    check_env(env.unwrapped)
    vector = gymnasium.make_vec(f"driftgate/{task}", 1, settings=brief(task), render_mode=None)
    assert np.array_equal(env.reset(seed=3)[0], vector.reset(seed=3)[0][0])
    action = np.full(env.action_space.shape, 0.1, np.float32)
    for _ in range(5):
        _, reward, _, truncated, _ = env.step(action)
        assert reward == vector.step(action[None])[1][0]
    assert truncated


def test_gymnasiums_own_vectoriser_takes_it():
    envs = gymnasium.make_vec("driftgate/cartpole", 2, vectorization_mode="sync")
    first = envs.reset(seed=0)[0]
    assert first in envs.observation_space and not np.array_equal(*first)
    with pytest.raises(InputError, match="driftgate eval --view"):
        envs.render()
