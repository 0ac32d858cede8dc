"""The hand-made controllers that training starts from do what they are for, and the actor follows them."""

import pytest
import torch
from small import EXAMPLES

from driftgate import InputError, load_task, new_task
from sim_train.agent.agent import Agent
from sim_train.learning.learner import Learner
from sim_train.sim.signals import TRUE

pytestmark = pytest.mark.slow


def guided(agent, ticks):
    env = agent.training_env(0)
    transition = env.start()
    for _ in range(ticks):
        command, _ = agent.policy.act(agent.scorer.guided_action(transition.signals))
        transition = env.step(command)
        yield transition


def test_the_pushing_guide_brings_most_cubes_to_their_targets(tmp_path):
    new_task("push", EXAMPLES / "so101/robot.toml", tmp_path / "push.toml")
    first, *_, last = guided(Agent(load_task(tmp_path / "push.toml", "robots=16")), 300)
    before, after = ((transition.score["metrics"] < 0.03).float().mean() for transition in (first, last))
    assert before < 0.3 and after > 0.6


def test_the_stride_alone_walks_a_quadruped_the_way_that_it_is_told():
    agent = Agent(load_task("quadruped", ["robots=24", "settings.push=0", "settings.forward=0.6"]))
    transitions = list(guided(agent, 75))
    stayed_up = ~torch.stack([transition.done for transition in transitions]).any(0)
    goal = transitions[0].signals["goal"][stayed_up, :2]
    velocities = [transition.signals[TRUE + "base_velocity"] for transition in transitions[25:]]
    velocity = torch.stack(velocities).mean(0)[stayed_up, :2]
    assert stayed_up.float().mean() > 0.7
    assert 0.4 < (velocity * goal).sum() / goal.square().sum() < 1.3


def test_the_actor_is_pulled_towards_the_guide_only_while_that_is_asked():
    gaps = []
    for guidance in (0.0, 3.0):
        settings = ["robots=16", "minibatches=4", "guide_steps=1000", "coarse_share=0", "kl_limit=10"]
        learner = Learner(Agent(load_task("quadruped", settings)), 0)
        for _ in range(8):
            learner.iterate(guidance=guidance)
        learner.iterate(guidance=1e-9)
        rollout = learner.collect()
        mean = learner.agent.policy.network(rollout.features[:-1].flatten(0, 1))
        gaps.append((mean - rollout.guided.flatten(0, 1))[rollout.live.flatten()].square().mean())
    assert gaps[1] < gaps[0] / 3
    assert (
        learner.schedule.guidance(0) > learner.schedule.guidance(500) > learner.schedule.guidance(1000) == 0
    )


def test_a_task_with_no_guide_refuses_the_setting():
    with pytest.raises(InputError, match="no guide"):
        Agent(load_task("cartpole", "guide_steps=1000"))
