"""Everything needed to simulate a task's episodes, as data, so that it can travel in a bundle."""

import math
from typing import Annotated, Literal

from pydantic import Field, model_validator

from deploy.bundle.bundle_file import Bundle
from firmware_bridge.errors import unknown
from firmware_bridge.formats.schema import NonNegative, Positive, Range, Schema, Share, load_json, parse
from firmware_bridge.robot.spec import (
    RESERVED_NAMES,
    Grid,
    RobotSpec,
    Sensor,
    SensorKind,
    check_grid,
    reading_width,
)
from sim_train.world.objects import MAX_OBJECTS, LooseObject
from sim_train.world.terrain import LEVELS, Terrain

SCENE = "scene.json"  # its name in a bundle
MAX_RIG_TIMESTEP = 0.005  # s; PyBullet and the firmware's PD loop need this


class Start(Schema):
    """The joints' states at the start of an episode, each sampled uniformly from its range.

    A joint that is not named starts at home, at rest. A floating base starts just above the ground.

    Attributes:
        position: (low, high) by joint name, in rad, or m for a sliding joint. These are absolute positions,
            not offsets from home. `Task.near_home` makes a small range around home for every joint.
        velocity: (low, high) by joint name, in rad/s or m/s. A rig's episodes always start at rest.
        mirrored: Reflect half of the starts about the home pose, so that one range serves both sides.
    """

    position: dict[str, Range] = {}
    velocity: dict[str, Range] = {}
    mirrored: bool = False


class Pushes(Schema):
    """Sudden changes of velocity at random moments of an episode. Nothing pushes the robot on a rig.

    A push changes all the named velocities at once, each by a uniform amount within its limit, either way.

    Attributes:
        interval: The mean time between pushes, in s.
        joints: The largest change by joint name, in rad/s, or m/s for a sliding joint.
        base: The largest change of a floating base's velocity along each horizontal axis, in m/s.
    """

    interval: Positive
    joints: dict[str, NonNegative] = {}
    base: NonNegative = 0.0


class Probe(Schema):
    """A privileged value, which only the simulator knows.

    Rewards, failures and results read it as `step[name]`, and the training critic sees it. The actor cannot.
    A term that needs a probe is left out of what the robot itself measures.

    Attributes:
        kind: What is measured, with its width and unit:
            "position" (3, m) is in the world's frame, and "orientation" (4) is a quaternion, wxyz.
            "pose" (7) is both.
            "height" (1, m) is above the ground. "height_scan" is the same above each point of a grid.
            "velocity" (3, m/s), "gyro" (3, rad/s) and "accelerometer" (3, m/s^2) are in the site's frame.
            "force" (3, N) is the net contact force on the site's body, in the site's frame.
            "peak_force" (1, N) is that force's largest size over the physics steps of one control period.
            "contact" (1) is 1 while that body touches something, and else 0.
            "slip" (1, m/s) is the site's speed while it does, and else 0.
            "air_time" (1, s) is how long it has touched nothing. At the tick at which it lands, that is the
            whole flight, and after that 0.
        site: Where it is measured: the name of a site or a body of the model, or of an object.
        grid: A height scan's number of points, forward and sideways, as for a sensor.
        spacing: Between those points, in m.
    """

    kind: SensorKind | Literal["height", "peak_force", "slip", "air_time"]
    site: str
    grid: Grid | None = None
    spacing: Positive | None = None

    @property
    def width(self) -> int:
        """The number of columns in its value."""
        is_scalar = self.kind in ("height", "peak_force", "slip", "air_time")
        return 1 if is_scalar else reading_width(self.kind, self.grid)

    @model_validator(mode="after")
    def _only_a_scan_has_a_grid(self) -> "Probe":
        check_grid(self.kind, self.grid, self.spacing)
        return self


class Scene(Schema):
    """How a task's episodes go: the robot, its starts and goals, and what disturbs it.

    It is plain data, so a bundle carries it and can be simulated without the task's class.

    Attributes:
        robot: The robot file. In a task, pass `self.robot.spec`.
        mjcf: The model, with no mesh files, includes, actuators or sensors. Pass `self.robot.mjcf`.
        episode: The length of an episode, in s.
        timestep: The longest physics step, in s. The step used divides the control period evenly. Rigs,
            PyBullet and the simulated population shorten it to 5 ms at most.
        start: Where episodes start, in training, in evaluation and on a rig.
        practice: Further starts for training alone, such as near a goal that is hard to reach.
        practice_share: The share of training's episodes that start from `practice`, from 0 to 1.
        practice_episode: The length of those episodes, in s. None is the same as `episode`.
        goals: (low, high) by name, in any unit. Each is sampled uniformly once an episode, and they are the
            columns of `step.goal`, in this order.
        goal_interval: In training alone, the mean time in s after which a robot gets new goals.
        rest_share: In training alone, the share of the goals that are all zero.
        pushes: Random pushes, or None for none.
        probes: Privileged values by name.
        memory: By name, the width of each value that `Task.remember` carries from tick to tick.
        terrain: Uneven ground for a floating robot, or None for the model's own plane.
        objects: Loose bodies by name. A model with no ground gets a table at a height of 0.
        leg_collisions: Whether the shapes of each leg collide with those of the others.
    """

    robot: RobotSpec
    mjcf: str
    episode: Annotated[float, Field(gt=0, le=3600)] = 10.0
    timestep: Annotated[float, Field(ge=1e-4)] = MAX_RIG_TIMESTEP
    start: Start = Start()
    practice: Start = Start()
    practice_share: Share = 0.0
    practice_episode: Positive | None = None
    goals: dict[str, Range] = {}
    goal_interval: Positive | None = None
    rest_share: Share = 0.0
    pushes: Pushes | None = None
    probes: dict[str, Probe] = {}
    memory: dict[str, Annotated[int, Field(ge=1, le=1024)]] = {}
    terrain: Terrain | None = None
    objects: Annotated[dict[str, LooseObject], Field(max_length=MAX_OBJECTS)] = {}
    leg_collisions: bool = False

    @property
    def privileged_widths(self) -> dict[str, int]:
        """The width of each signal that only the simulator has, and the training critic sees."""
        return {name: probe.width for name, probe in self.probes.items()} | self.memory

    @property
    def episode_steps(self) -> int:
        """The number of control periods in an episode."""
        return max(1, round(self.episode * self.robot.rate))

    @property
    def substeps(self) -> int:
        """The number of physics steps in one control period."""
        return math.ceil(self.robot.period / self.timestep - 1e-9)

    @property
    def start_ranges(self) -> dict[str, tuple[float, float]]:
        """The lowest and highest starting position of each joint, mirrored starts included."""
        ranges = {}
        for name, joint in self.robot.joints.items():
            low, high = self.start.position.get(name, (joint.home, joint.home))
            if self.start.mirrored:
                ranges[name] = (min(low, 2 * joint.home - high), max(high, 2 * joint.home - low))
            else:
                ranges[name] = (low, high)
        return ranges

    def with_long_steps(self) -> "Scene":
        """Give the same scene with half as many physics steps in a control period, rounded up."""
        return self.model_copy(update={"timestep": self.robot.period / math.ceil(self.substeps / 2)})

    def with_short_steps(self) -> "Scene":
        """Give a copy whose physics steps are short enough for PyBullet and for the firmware's PD loop."""
        return self.model_copy(update={"timestep": min(self.timestep, MAX_RIG_TIMESTEP)})

    def for_rig(self) -> "Scene":
        """Give the scene of a rig and of its simulated population: short physics steps, and no pushes."""
        return self.with_short_steps().model_copy(update={"pushes": None})

    def with_more_pushes(self, factor: float) -> "Scene":
        """Give the scene with its pushes, if it has any, `factor` times as often."""
        if not self.pushes:
            return self
        pushes = self.pushes.model_copy(update={"interval": self.pushes.interval / factor})
        return self.model_copy(update={"pushes": pushes})

    def on_every_level(self) -> "Scene":
        """Give the scene with its terrain at each height, from level ground up, for robots to share."""
        if not self.terrain:
            return self
        return self.model_copy(update={"terrain": self.terrain.model_copy(update={"levels": LEVELS})})

    @property
    def sensors_and_probes(self) -> dict[str, Sensor | Probe]:
        """All that is read at each tick beside the encoders, by name."""
        return {**self.robot.sensors, **self.probes}

    def robot_alone(self) -> "Scene":
        """Give the scene of the robot on its model's own ground, with no terrain, objects or probes."""
        return Scene(robot=self.robot.on_device, mjcf=self.mjcf, timestep=self.timestep)

    @model_validator(mode="after")
    def _memories_have_their_own_names(self) -> "Scene":
        for name in self.memory:
            if name in self.probes or name in self.robot.sensor_widths or name in RESERVED_NAMES:
                raise ValueError(f"the memory {name!r} has the name of another signal. Choose another.")
        return self

    @model_validator(mode="after")
    def _names_are_joints(self) -> "Scene":
        names = [*self.start.position, *self.start.velocity, *self.practice.position, *self.practice.velocity]
        if self.pushes:
            names += self.pushes.joints
        for name in names:
            if name not in self.robot.joints:
                raise ValueError(unknown("joint", name, self.robot.joints))
        return self


def scene_of(bundle: Bundle) -> Scene:
    """Read the scene that a bundle's policy was trained in."""
    source = f"{bundle.source}: {SCENE}"
    return parse(Scene, load_json(bundle.member(SCENE), source), source)
