"""Starting from the policy of a robot whose joints have other names, another order or other directions."""

import re

import pytest
import torch

from driftgate import InputError, load_task
from sim_train.agent.agent import Agent
from sim_train.robots.find import BUILT_IN
from sim_train.runs.run import RunFolder, RunRecord
from sim_train.training.warm_start import take_policy, with_warm_defaults

NAMES = {"front_left": "d", "front_right": "c", "rear_left": "b", "rear_right": "a"}


def renamed(text):
    return re.sub("|".join(NAMES), lambda found: NAMES[found[0]], text)


@pytest.fixture
def source(tmp_path):
    agent = Agent(load_task("quadruped", ["settings.history=2"]))
    generator = torch.Generator().manual_seed(0)
    agent.policy.network.normaliser.update(
        2 * torch.randn(50, agent.policy.observe.width, generator=generator)
    )
    agent.policy.network.linears[-1].weight.data *= 30
    agent.critic.shift.fill_(40.0)
    (tmp_path / "run").mkdir()
    run = RunFolder.create(tmp_path / "run", RunRecord(seed=0, versions={}, setup=agent.config, behaviour={}))
    run.save("best", agent.state_dict(), {})
    return run


@pytest.fixture
def twin(tmp_path):
    """The same body, with its joints renamed and listed backwards, and hips that turn the other way."""
    model = (BUILT_IN / "quadruped.xml").read_text().replace('axis="1 0 0"', 'axis="-1 0 0"')
    (tmp_path / "quadruped.xml").write_text(renamed(model))
    lines = renamed((BUILT_IN / "quadruped.toml").read_text()).splitlines()
    first = lines.index("[joints]") + 1
    lines[first : first + 12] = lines[first : first + 12][::-1]
    (tmp_path / "robot.toml").write_text("\n".join(lines))
    (tmp_path / "task.toml").write_text('robot = "robot.toml"\ntask = "velocity"\n')
    settings = ["settings.history=3", "settings.history_order=term", "settings.action_scale=0.25"]
    return Agent(load_task(tmp_path / "task.toml", settings))


def test_the_twin_moves_exactly_as_the_original(source, twin):
    matches = take_policy(twin, source.path)
    assert matches["d_hip"] == ("front_left_hip", -1) and matches["a_calf"] == ("rear_right_calf", 1)
    original = source.agent()
    signs = torch.tensor([-1.0, 1, 1] * 4)

    def as_twin(values):
        return (values * signs).flip(1)

    generator = torch.Generator().manual_seed(1)
    states = [torch.zeros(1, agent.policy.observe.state_size) for agent in (original, twin)]
    for _ in range(4):
        widths = original.scene.robot.sensor_widths | {"goal": 3, "noise": 12}
        seen = {name: 0.3 * torch.randn(1, width, generator=generator) for name, width in widths.items()}
        turned = {name: as_twin(seen[name]) for name in ("joint_pos", "joint_vel", "noise")}
        expected = original.policy(seen | {"state": states[0]})
        found = twin.policy(seen | turned | {"state": states[1]})
        torch.testing.assert_close(found["command"], as_twin(expected["command"]), atol=1e-4, rtol=0)
        states = [expected["next_state"], found["next_state"]]


def test_the_critic_carries_over_only_where_it_values_the_same(source, twin):
    far_sighted = Agent(twin.config.changed(["discount=0.99"]))
    for agent in (twin, far_sighted):
        take_policy(agent, source.path)
    inputs = torch.zeros(1, len(twin.critic.network.normaliser.mean))
    assert twin.critic(inputs)[0, 1].item() == pytest.approx(40, abs=2)
    assert far_sighted.critic(inputs)[0, 1].item() == pytest.approx(0, abs=2)


def test_a_map_replaces_the_match(source, twin, tmp_path):
    file = tmp_path / "joints.toml"
    pairs = [f'{renamed(name)} = "-{name}"' for name in source.setup.robot.joints]
    file.write_text("\n".join(["[joints]", *pairs[:9]]))
    matches = take_policy(twin, source.path, file)
    assert len(matches) == 9 and matches["d_calf"] == ("front_left_calf", -1)
    assert not twin.policy.network.linears[-1].weight[:3].any()  # the leg that was left out stays at home
    file.write_text("\n".join(["[joints]", *pairs[:3]]))
    with pytest.raises(InputError, match="only 3 of its 12 motors"):
        take_policy(twin, source.path, file)
    file.write_text('[joints]\nd_hip = "front_lfet_hip"')
    with pytest.raises(InputError, match="front_left_hip"):
        take_policy(twin, source.path, file)


def test_another_robots_policy_is_fine_tuned_but_given_settings_stay(source):
    own = load_task("quadruped", ["horizon=40"])
    same = with_warm_defaults(own, source.path).train
    assert (same.guide_steps, same.robots, same.entropy_bonus) == (
        0,
        own.train.robots,
        own.train.entropy_bonus,
    )

    other = own.model_copy(update={"robot": own.robot.model_copy(update={"name": "other"})})
    tuned = with_warm_defaults(other, source.path)
    assert (tuned.train.robots, tuned.train.horizon) == (own.train.robots // 2, 40)
    assert tuned.train.learning_rate == own.train.learning_rate / 2
    assert tuned.given == own.given  # so that an older run can still be resumed
    assert with_warm_defaults(other, source.path, gpu=True).train.robots == own.train.robots
