"""What a walking task may see of its feet, and the parts of `velocity` that a biped needs."""

import mujoco
import numpy as np
import pytest
import torch
from small import EXAMPLES

from driftgate import InputError, Probe, Reward, Scene, load_robot, load_task, new_task
from sim_train.agent.agent import Agent
from sim_train.agent.scorer import Scorer
from sim_train.agent.symmetry import Asymmetric
from sim_train.robots.kinematics import reference_pose
from sim_train.sim.env import Env
from sim_train.sim.plant import Plant
from sim_train.sim.starts import RandomStarts
from sim_train.tasks.cartpole import Cartpole
from sim_train.world.model import Model

DUCK = EXAMPLES / "open_duck/robot.toml"
FEET = ["front_left_foot", "front_right_foot", "rear_left_foot", "rear_right_foot"]
SWITCHES = [f'robot.sensors.{foot}={{kind="contact", site="{foot}"}}' for foot in FEET]
SCAN = 'robot.sensors.scan={kind="height_scan", site="imu", grid=[2, 3], spacing=0.2}'


def test_a_dropped_robot_has_the_air_time_of_a_free_fall_and_then_slips():
    robot = load_robot("quadruped")
    probes = {kind: Probe(kind=kind, site=FEET[0]) for kind in ("contact", "air_time", "slip")}
    plant = Plant(Scene(robot=robot.spec, mjcf=robot.mjcf, probes=probes))
    plant.physics._qpos[0, 2] += 0.44  # 0.45 m in all, which takes 0.303 s
    plant.physics._qvel[0, 0] = 3.0
    rows = []
    for _ in range(18):
        for _ in range(plant.scene.substeps):
            plant.step(torch.zeros(1, 12))
        truth = plant.truth()
        rows.append([truth[kind].item() for kind in probes])
    contact, air_time, slip = torch.tensor(rows).T
    landing = int(contact.argmax())
    assert air_time[landing] == pytest.approx(0.3, abs=0.021) and air_time[landing + 1] < 0.03
    assert not slip[:landing].any() and slip[landing] > 0.1


class Counting(Cartpole):
    def scene(self):
        return super().scene().model_copy(update={"memory": {"work": 1}})

    def remember(self):
        return {"work": lambda step: step["work"][:, 0] + step.torque[:, 0].abs()}

    def rewards(self):
        return super().rewards() | {"work": Reward(1.0, lambda step: step["work"][:, 0])}


def test_a_term_keeps_state_within_an_episode_and_only_in_simulation():
    plain = load_task("cartpole", ["settings.episode=0.1", "settings.hold=0.1"]).build_task()
    task = Counting(plain.robot, plain.settings)
    scene = task.scene()
    env = Env(Plant(scene), Scorer(task, scene, {}, simulated=True), RandomStarts(scene))
    env.start()
    steps = [env.step(torch.ones(1, 1)) for _ in range(7)]
    torques = torch.tensor([step.signals["true/motors/torque"].item() for step in steps[:4]])
    work = [step.score["terms"][0, -1].item() for step in steps]
    assert work[:5] == pytest.approx([0, *torques.cumsum(0).tolist()]) and work[4] > 2 and work[6] == 0
    assert Scorer(task, scene, {}, simulated=False).left_out == ["work"]
    with pytest.raises(InputError, match="its scene's memory"):
        Scorer(task, scene.model_copy(update={"memory": {"work": 2}}), {}, simulated=True)


@pytest.fixture(scope="module")
def duck(tmp_path_factory):
    path = tmp_path_factory.mktemp("duck") / "walk.toml"
    new_task("velocity", DUCK, path, settings=["settings.episode=2", "robots=64"])
    return Agent(load_task(path))


@pytest.mark.slow
def test_a_bipeds_legs_collide_with_each_other_and_not_at_home(duck):
    model = Model(duck.scene)

    axes = [reference_pose(duck.scene.mjcf)[1].joint(f"{side}_hip_roll").xaxis for side in ("left", "right")]

    def between_legs(roll):
        data = mujoco.MjData(model.world)
        data.qpos = model.home
        data.joint("left_hip_roll").qpos = roll
        data.joint("right_hip_roll").qpos = -roll * np.sign(axes[0] @ axes[1])
        mujoco.mj_forward(model.world, data)
        return (model.world.geom_bodyid[data.contact.geom] > 0).all(1).any()

    assert not between_legs(0) and any(map(between_legs, torch.linspace(-0.8, 0.8, 33).tolist()))


@pytest.mark.slow
def test_commands_change_and_are_zero_only_in_training(duck):
    def goals(env):
        env.start()
        return torch.stack([env.step(env.neutral.expand(64, -1)).signals["goal"] for _ in range(15)])

    training = goals(duck.training_env(0))
    evaluation = goals(Env(Plant(duck.scene, count=64), None, RandomStarts(duck.scene)))
    assert (training[0] != training[-1]).any() and (training[0] == 0).all(1).any()
    assert (evaluation[0] == evaluation[-1]).all() and evaluation.all()


@pytest.mark.slow
def test_a_biped_is_pushed_more_often_in_training_than_in_its_evaluation(duck):
    training = duck.training_env(0).plant.scene.pushes
    assert training.interval == pytest.approx(duck.scene.pushes.interval / 3)


@pytest.mark.slow
def test_a_bipeds_clock_stops_at_a_command_of_zero(duck):
    task = duck.config.build_task()
    seen = {name: torch.ones(2, width) for name, width in task.robot.spec.sensor_widths.items()}
    seen |= {"goal": torch.tensor([[0.0, 0, 0], [0.1, 0, 0]]), "phase": torch.full((2, 1), 0.125)}
    clock = duck.policy.observe.sample(seen | {"action": torch.zeros(2, 14)})[:, -2:]
    assert clock.flatten().tolist() == pytest.approx([0, 0, 0.5**0.5, 0.5**0.5])


def test_symmetry_survives_small_differences_and_swaps_switches_and_a_scan():
    small = ["robot.joints.front_left_thigh.home=0.82", "robot.actuators.front_left_calf.kp=31"]
    agent = Agent(load_task("quadruped", [*small, *SWITCHES, SCAN]))
    mirrored = agent.make_symmetric().features.index[-10:] - (agent.policy.observe.width - 10)
    assert mirrored.tolist() == [1, 0, 3, 2, 6, 5, 4, 9, 8, 7]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ("robot.actuators.front_left_calf.kp=45", "kp is 45.0 for 'front_left_calf', and 30.0 for its twin"),
        ("robot.joints.rear_right_thigh.home=1.0", "home is 0.8 for 'rear_left_thigh', and 1.0 for its twin"),
    ],
)
def test_a_large_difference_is_named(change, message):
    with pytest.raises(Asymmetric, match=message):
        Agent(load_task("quadruped", [change])).make_symmetric()
