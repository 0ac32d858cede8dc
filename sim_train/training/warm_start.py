"""Starting a training from another run's policy: of the same robot, or of another with a like body."""

from pathlib import Path

import torch
from torch import Tensor, nn

from firmware_bridge.errors import InputError
from firmware_bridge.formats.schema import parse
from sim_train.agent.agent import Agent
from sim_train.agent.critic import Critic
from sim_train.agent.networks import Mlp
from sim_train.agent.policy import Observe, Policy
from sim_train.agent.settings import SHORTEST_HORIZON, TrainSettings
from sim_train.agent.symmetry import Symmetry
from sim_train.agent.task_file import TaskConfig
from sim_train.runs.run import RunFolder
from sim_train.training.joint_match import Counterpart, match_by_place, read_joint_map

_TRIAL_ROWS = 256  # of random signals, on which the two policies' observations are matched
_SAME = 0.99  # the correlation from which two columns are the same observation
_LEAST_SHARED = 0.5  # of the other policy's motors, and of its observations


def with_warm_defaults(config: TaskConfig, source: Path, *, gpu: bool = False) -> TaskConfig:
    """Change the task's defaults for a start from the run `source`. Settings that the user gave stay.

    A trained policy is a better start than the guide. Another robot's policy has the skill already and lacks
    only precision, which comes soonest from frequent, small updates with no bonus for exploring.
    """
    settings = config.train
    changes: dict[str, float] = {"guide_steps": 0, "coarse_share": 0.0}
    is_another_robot = RunFolder(source).record.setup.robot.name != config.robot.name
    if is_another_robot:
        changes["learning_rate"] = settings.learning_rate / 2
        changes["entropy_bonus"] = 0.0
    if is_another_robot and not gpu:  # a GPU takes no less time over a smaller rollout
        changes["robots"] = max(1, settings.robots // 2)
        changes["horizon"] = max(SHORTEST_HORIZON, settings.horizon // 2)
        changes["minibatches"] = max(1, settings.minibatches // 3)
        changes["epochs"] = 2 * settings.epochs
    defaults = {key: value for key, value in changes.items() if key not in config.given}
    changed = parse(TrainSettings, settings.model_dump() | defaults, f"{config.name}: train")
    return config.model_copy(update={"train": changed})


def take_policy(agent: Agent, source: Path, joint_map: Path | None = None) -> dict[str, Counterpart]:
    """Load the actor and its exploration noise from the run `source` into `agent`.

    Another robot's actor is rewired, so that each joint moves about its home as its counterpart did.
    Its critic is rewired too, if that values the same terms. Otherwise the critic starts afresh.

    Args:
        agent: Its policy is replaced.
        source: The run.
        joint_map: A file that says which joint stands for which. By default they are matched by name if the
            motors are the same, and otherwise by their place in the body.

    Returns:
        Each matched joint's counterpart, or nothing if the robots have the same motors.

    Raises:
        InputError: That run's policy has other goals or layers, or too little in common with this one.
    """
    trained = RunFolder(source).agent()
    found = trained.policy.contract()
    needed = agent.policy.contract()
    if found.goal != needed.goal:
        raise _other_task(source, "goals")
    if trained.policy.network.hidden != agent.policy.network.hidden:
        widths = ",".join(map(str, trained.policy.network.hidden))
        raise InputError(
            f"Cannot start from {source}: its actor has other layers. Add --set 'actor=[{widths}]'."
        )
    same_motors = set(found.actions) == set(needed.actions) and not joint_map
    if (
        same_motors
        and list(found.actions) == list(needed.actions)
        and found.observation == needed.observation
    ):
        agent.policy.load_state_dict(trained.policy.state_dict())
        return {}
    if found.observation.memory or needed.observation.memory:
        raise InputError(
            f"Cannot start from {source}: a recurrent actor carries over only to the same motors, "
            "observations and memory. Train from scratch."
        )

    if joint_map:
        matches = read_joint_map(joint_map, agent.scene, trained.scene)
    elif same_motors:
        matches = {name: Counterpart(name, 1.0) for name in needed.robot.joints if name in found.robot.joints}
    else:
        matches = match_by_place(agent.scene, trained.scene)
    _rewire(agent, trained, matches, source)
    return {} if same_motors else matches


def is_symmetric(agent: Agent, symmetry: Symmetry) -> bool:
    """Whether the actor and its exploration noise are their own left-right mirror image."""
    weights = nn.utils.parameters_to_vector(agent.policy.learnt_parameters())
    return torch.allclose(symmetry.parameters(weights), weights, atol=1e-4)


@torch.no_grad()
def _rewire(agent: Agent, trained: Agent, matches: dict[str, Counterpart], source: Path) -> None:
    own, other = agent.policy, trained.policy
    joints = _signs(list(agent.scene.robot.joints), list(trained.scene.robot.joints), matches)
    motors = _signs(agent.scene.robot.actuated, trained.scene.robot.actuated, matches)
    if motors.any(0).float().mean() < _LEAST_SHARED:
        raise InputError(
            f"Cannot start from {source}: only {int(motors.any(0).sum())} of its {motors.shape[1]} motors "
            f"have a counterpart in {agent.scene.robot.name}. Pair them with --joint-map, or train afresh."
        )
    to_other_action = motors * own.act.scale[:, None] / other.act.scale
    own_signals, other_signals = _like_signals(agent, trained, joints, to_other_action)
    weights, offset = _match_columns(own.observe.sample(own_signals), other.observe.sample(other_signals))
    if weights.any(0).float().mean() < _LEAST_SHARED:
        raise _other_task(source, "observations")

    own.network.layers.load_state_dict(_inner_layers(other.network), strict=False)
    weights, offset = _with_history(weights, offset, own.observe, other.observe)
    _rewire_inputs(own.network, other.network, weights, offset)
    _rewire_outputs(own, other, motors * other.act.scale / own.act.scale[:, None])
    if _critics_are_alike(agent, trained):
        _rewire_critic(agent.critic, trained.critic, weights, offset)


def _critics_are_alike(agent: Agent, trained: Agent) -> bool:
    """Whether they have the same layers, and value the same terms over the same time."""
    own, other = agent.config.train, trained.config.train
    if own.adapter_rank or other.adapter_rank or not other.has_critic:
        return False
    same_terms = agent.scorer.reward_terms == trained.scorer.reward_terms
    return same_terms and (own.critic, own.discount) == (other.critic, other.discount)


def _rewire_critic(own: Critic, other: Critic, weights: Tensor, offset: Tensor) -> None:
    """`weights` and `offset` give the other actor's features. The privileged inputs start with no effect."""
    own_privileged = len(own.network.normaliser.mean) - weights.shape[0]
    other_privileged = len(other.network.normaliser.mean) - weights.shape[1]
    weights = torch.block_diag(weights, torch.zeros(own_privileged, other_privileged))
    offset = nn.functional.pad(offset, (0, other_privileged))
    own.network.layers.load_state_dict(_inner_layers(other.network), strict=False)
    own.network.linears[-1].load_state_dict(other.network.linears[-1].state_dict())
    _rewire_inputs(own.network, other.network, weights, offset)
    own.network.normaliser.count.zero_()  # the first rollout then gives every input's moments
    own.shift.copy_(other.shift)
    own.scale.copy_(other.scale)


def _signs(own: list[str], other: list[str], matches: dict[str, Counterpart]) -> Tensor:
    """(own, other): the sign between each matched pair, and 0 elsewhere."""
    signs = torch.zeros(len(own), len(other))
    for name, match in matches.items():
        if name in own and match.joint in other:
            signs[own.index(name), other.index(match.joint)] = match.sign
    return signs


def _like_signals(
    agent: Agent, trained: Agent, joints: Tensor, to_other_action: Tensor
) -> tuple[dict[str, Tensor], dict[str, Tensor]]:
    """Random signals of this robot, and what the other would read in the same motion."""
    generator = torch.Generator().manual_seed(0)
    robots = agent.scene.robot, trained.scene.robot
    own, other = (
        {
            name: torch.randn(_TRIAL_ROWS, width, generator=generator)
            for name, width in robot.sensor_widths.items()
        }
        for robot in robots
    )
    for name, width in (("goal", len(agent.scene.goals)), ("phase", 1), ("action", len(to_other_action))):
        own[name] = other[name] = torch.randn(_TRIAL_ROWS, width, generator=generator)
    own_home, other_home = (torch.tensor([joint.home for joint in robot.joints.values()]) for robot in robots)
    other["joint_pos"] = other_home + (own["joint_pos"] - own_home) @ joints
    other["joint_vel"] = own["joint_vel"] @ joints
    other["action"] = own["action"] @ to_other_action
    for name, sensor in robots[1].sensors.items():
        alike = [key for key, own_sensor in robots[0].sensors.items() if own_sensor.kind == sensor.kind]
        if name in alike:
            alike = [name]
        elif sensor.kind == "contact":  # each foot has one, so the kind does not say which
            alike = []
        if alike and own[alike[0]].shape == other[name].shape:
            other[name] = own[alike[0]]
    return own, other


def _match_columns(own: Tensor, other: Tensor) -> tuple[Tensor, Tensor]:
    """Find how `own @ weights + offset` gives the columns of `other`. One that it lacks gets no weight."""
    own_centred, other_centred = own - own.mean(0), other - other.mean(0)
    covariance = own_centred.T @ other_centred
    correlation = (covariance / torch.outer(own_centred.norm(dim=0), other_centred.norm(dim=0))).nan_to_num()
    best = nn.functional.one_hot(correlation.abs().argmax(0), len(correlation)).T
    slopes = covariance / own_centred.square().sum(0).clamp(min=1e-12)[:, None]
    weights = torch.where((best > 0) & (correlation.abs() > _SAME), slopes, 0.0)
    return weights, other.mean(0) - own.mean(0) @ weights


def _with_history(weights: Tensor, offset: Tensor, own: Observe, other: Observe) -> tuple[Tensor, Tensor]:
    """Spread one sample's match over the features. This policy's oldest sample stands for any older ones."""
    own_count, other_count = own.layout.history, other.layout.history
    ticks = (torch.arange(other_count) + own_count - other_count).clamp(min=0)
    weights = torch.kron(torch.eye(own_count)[:, ticks].contiguous(), weights.contiguous())
    offset = offset.repeat(other_count)
    if own.layout.order == "term":
        weights = weights[own.by_term]
    if other.layout.order == "term":
        weights, offset = weights[:, other.by_term], offset[other.by_term]
    return weights, offset


def _inner_layers(network: Mlp) -> dict[str, Tensor]:
    outer = ("0.", f"{len(network.layers) - 1}.")
    return {name: value for name, value in network.layers.state_dict().items() if not name.startswith(outer)}


def _rewire_inputs(own: Mlp, other: Mlp, weights: Tensor, offset: Tensor) -> None:
    """An input that only the other had stays at its mean. One that only this has starts with no weight."""
    theirs = other.normaliser
    ours = own.normaliser
    is_matched = weights.any(1)
    column = weights.abs().argmax(1)
    slope = torch.where(is_matched, weights.gather(1, column[:, None])[:, 0], 1.0)
    ours.mean.copy_(torch.where(is_matched, (theirs.mean - offset)[column] / slope, 0.0))
    ours.variance.copy_(torch.where(is_matched, theirs.variance[column] / slope.square(), 1.0))
    ours.gain.copy_(torch.where(is_matched, theirs.gain[column] * slope.abs(), 1.0))
    ours.count.copy_(theirs.count)

    first = other.linears[0]
    at_our_mean = (ours.mean @ weights + offset - theirs.mean) * theirs.gain * weights.any(0)
    own.linears[0].weight.copy_(first.weight @ (weights * theirs.gain / ours.gain[:, None]).T)
    own.linears[0].bias.copy_(first.bias + first.weight @ at_our_mean)


def _rewire_outputs(own: Policy, other: Policy, from_other_action: Tensor) -> None:
    """A motor with no counterpart starts at home, with its own exploration noise."""
    own.network.linears[-1].weight.copy_(from_other_action @ other.network.linears[-1].weight)
    own.network.linears[-1].bias.copy_(from_other_action @ other.network.linears[-1].bias)
    std = from_other_action.abs() @ other.log_std.exp()
    own.log_std.copy_(torch.where(std > 0, std.log(), own.log_std))


def _other_task(source: Path, what: str) -> InputError:
    return InputError(
        f"Cannot start from {source}: its policy has other {what} than this task's. "
        "Give a run of the same task, or train from scratch."
    )
