"""All that is built from a task: its scene, its policy, its critic and its two scorers."""

import math
from collections.abc import Sequence
from functools import cached_property
from typing import Any

from torch import nn

from firmware_bridge.errors import InputError
from sim_train.agent.adapter import AdaptedTrunk
from sim_train.agent.critic import Critic
from sim_train.agent.networks import load_weights
from sim_train.agent.policy import Policy
from sim_train.agent.scorer import Scorer
from sim_train.agent.symmetry import Symmetry, find_symmetry
from sim_train.agent.task_file import TaskConfig, explaining_task_errors
from sim_train.agent.teacher import Teacher
from sim_train.physics.mujoco_batch import MujocoBatch
from sim_train.seeds import seeded
from sim_train.sim.curriculum import Curriculum
from sim_train.sim.env import Env
from sim_train.sim.plant import Plant
from sim_train.sim.starts import RandomStarts
from sim_train.sim.tracing import TracedGraph
from sim_train.tasks import Task
from sim_train.tasks.dry_run import trial_signals
from sim_train.world.model import Model
from sim_train.world.randomization import Parameters


class Agent(nn.Module):
    """A task's networks, untrained until weights are loaded. Its state dictionary is a checkpoint's weights.

    Args:
        config: The task.
        seed: Of the initial weights.

    Attributes:
        scene: The task's episodes.
        policy: From sensors to commands.
        critic: The training critic, which also sees the probes and the robot's parameters.
        teacher: With `train.teacher_share`, a policy that sees those too.
        scorer: The task's terms on the simulator's true values.
        measured_scorer: Those of its terms that the robot's own sensors can measure.

    Raises:
        InputError: The task has a mistake. Building an agent tries every term.
    """

    def __init__(self, setup: TaskConfig, seed: int = 0) -> None:
        super().__init__()
        self.config = setup
        settings = setup.train
        with explaining_task_errors(f"The task {setup.task}"), seeded(seed):
            task: Task[Any] = setup.build_task()
            self.scene = task.scene()
            self._mirrored_goal = task.mirrored_goal
            if self._mirrored_goal is not None and len(self._mirrored_goal) != len(self.scene.goals):
                raise InputError(
                    f"{setup.task}: mirrored_goal needs one sign for each of {list(self.scene.goals)}."
                )
            self.policy = Policy(task, self.scene, settings.actor, settings.initial_std, settings.memory)
            self.scorer = Scorer(task, self.scene, setup.weights, simulated=True)
            if settings.guide_steps and not self.scorer.has_guide:
                raise InputError(f"{setup.task} has no guide to start from. Remove train.guide_steps.")
            self.measured_scorer = Scorer(task, self.scene, setup.weights, simulated=False)
            parameter_width = Parameters(Model(self.scene), 1).summary().shape[1]
            probe_width = sum(self.scene.privileged_widths.values())
            layers = self.policy.network if settings.adapter_rank else settings.critic
            critic_inputs = self.policy.observe.width + probe_width + parameter_width
            self.critic = Critic(critic_inputs, layers, settings.adapter_rank)
            self.teacher = Teacher(self.policy, critic_inputs, settings) if settings.teacher_share else None

    def copy(self, assignments: Sequence[str] = ()) -> "Agent":
        """Copy it onto torch's default device, with any `--set` lines applied."""
        twin = Agent(self.config.changed(assignments))
        load_weights(twin, self.state_dict(), "The original")
        return twin

    def separated(self) -> "Agent":
        """Give an equivalent agent whose critic shares no layers with the actor: itself, or else a copy."""
        shared = self.critic.network
        if not isinstance(shared, AdaptedTrunk):
            return self
        twin = Agent(self.config.changed(["adapter_rank=0", f"critic={self.policy.network.hidden}"]))
        weights = self.state_dict() | shared.merged().state_dict(prefix="critic.network.")
        load_weights(twin, {name: weights[name] for name in twin.state_dict()}, "The original")
        return twin

    def behaviour(self) -> dict[str, list[float]]:
        """Evaluate the terms of a user's own class on fixed inputs. A run keeps this, to notice an edit."""
        if self.config.task_file is None:
            return {}
        terms = self.scorer(trial_signals(self.scorer.widths))["terms"].T
        values = {f"observation {name!r}": value for name, value in self.policy.observe.trial_values.items()}
        for name, value in zip(self.scorer.reward_terms, terms, strict=True):
            values[f"reward {name!r}"] = value
        values["action scale"] = self.policy.act.scale
        return {name: value.flatten().nan_to_num().tolist() for name, value in values.items()}

    def make_symmetric(self) -> Symmetry | None:
        """Make an untrained actor its own left-right mirror image, if the task asks for that.

        Returns:
            The symmetry that training must then keep, or None if none is asked for.

        Raises:
            Asymmetric: The robot, an observation or a layer has no mirror image.
        """
        if self._mirrored_goal is None or not self.config.train.symmetry:
            return None
        symmetry = find_symmetry(self.policy, self.scene, self._mirrored_goal)
        *layers, log_std = self.policy.learnt_parameters()
        weights = nn.utils.parameters_to_vector([*layers, log_std]).detach()
        mixed = (weights + symmetry.parameters(weights)) / math.sqrt(2)  # keeps the initial variance
        nn.utils.vector_to_parameters(mixed, layers)
        return symmetry

    @cached_property
    def traced_scorer(self) -> TracedGraph:
        """`scorer` as one call, for simulating on the CPU."""
        return TracedGraph(self.scorer, self.scorer.widths)

    def training_env(self, seed: int, physics: str = "mujoco", *, coarse: bool = False) -> Env:
        """Make the batch of robots that training runs, with domain randomisation and practice starts.

        Args:
            seed: Of all the randomness.
            physics: The engine's name.
            coarse: Simulate roughly and about twice as fast. Only MuJoCo on the CPU can.
        """
        scene = self.scene.with_long_steps() if coarse else self.scene
        scene = scene.with_more_pushes(self.config.train.push_rate)
        has_curriculum = bool(scene.terrain and scene.terrain.curriculum)
        if has_curriculum:
            scene = scene.on_every_level()
        plant = Plant(scene, physics, self.config.train.robots, seed)
        if coarse:
            assert isinstance(plant.physics, MujocoBatch)
            plant.physics.make_coarse()
        scorer = self.traced_scorer if plant.on_host else self.scorer
        starts = RandomStarts(scene, practice=True)
        curriculum = Curriculum(plant, self.scorer.metrics) if has_curriculum else None
        return Env(
            plant, scorer, starts, restart_together=True, new_goals=starts.goals, curriculum=curriculum
        )
