"""What a robot file holds: joints, actuators, sensors, limits, and the ranges of domain randomisation.

Units are SI. "rad" and "N m" read as "m" and "N" on a sliding joint.
"""

import math
from typing import Annotated, Literal

from pydantic import AfterValidator, Field, model_validator

from firmware_bridge.errors import unknown
from firmware_bridge.formats.schema import (
    NonNegative,
    NonNegativeRange,
    Positive,
    PositiveRange,
    Range,
    Schema,
    Share,
    SparseSchema,
)
from firmware_bridge.robot.bounds import MAX_SPEED
from firmware_bridge.robot.bus_settings import BusSettings

ROBOT_FORMAT = 1
MAX_JOINTS = 64  # what the host's build of the firmware holds
MAX_SENSORS = 16  # likewise, at 4 values each
MAX_NAME_BYTES = 63  # of UTF-8, in the handshake
STALE_PERIODS = 20  # for which a noisy IMU may repeat itself exactly, by default
DEFAULT_RAMP = 0.3  # s over which the gains rise on arming
DEFAULT_MARGIN = 0.05  # of a joint's range
SPEED_HEADROOM = 0.8  # the share of its `velocity_limit` that a joint may be asked for
IMU_KINDS = ("orientation", "gyro", "accelerometer")
FED_KINDS = ("pose", "height_scan")  # which the user's Python reads, and no firmware
FED_STALE_S = 0.5  # for which such a sensor may give no sample, by default
ENCODERS = ("joint_pos", "joint_vel")
# Tensors that share a namespace with the sensors in the exported graphs.
RESERVED_NAMES = (
    *ENCODERS,
    *("goal", "state", "noise", "time", "phase", "features", "next_state"),
    *("action", "previous_action", "command", "previous_command"),
    *("terms", "reward", "event", "terminated", "metrics", "value"),
)

SafeState = Literal["limp", "damp", "hold"]
SensorKind = Literal[
    "orientation", "gyro", "accelerometer", "force", "position", "velocity", "contact", "pose", "height_scan"
]
_WIDTHS = {"orientation": 4, "contact": 1, "pose": 7}  # other kinds read a vector, or a grid
Grid = tuple[Annotated[int, Field(ge=1, le=64)], Annotated[int, Field(ge=1, le=64)]]


def _fits_the_wire(name: str) -> str:
    if not name.isprintable() or not 0 < len(name.encode()) <= MAX_NAME_BYTES:
        raise ValueError(f"a name is 1 to {MAX_NAME_BYTES} bytes of printable text, not {name[:80]!r}.")
    return name


Name = Annotated[str, AfterValidator(_fits_the_wire)]


class Joint(Schema):
    """A hinge or slide with an encoder."""

    home: float = 0.0  # rad
    range: Range | None = None  # rad; position targets are clamped to it
    margin: NonNegative | None = None  # rad past the range before a fault; default 5% of the range
    velocity_limit: Positive | None = None  # rad/s; a faster reading is a fault
    wrap: Positive | None = None  # rad after which the encoder's reading repeats; the firmware unwraps it
    resolution: NonNegative = 0.0  # rad per encoder count
    noise: NonNegative = 0.0  # rad, standard deviation
    velocity_noise: NonNegative = 0.0  # rad/s, standard deviation
    # Where given, these replace the model's values.
    friction: NonNegative | None = None  # N m, dry
    damping: NonNegative | None = None  # N m s/rad
    armature: NonNegative | None = None  # kg m^2

    @property
    def fault_range(self) -> tuple[float, float] | None:
        """The range with its margin, in rad. A position outside it trips the firmware, or ends an episode."""
        if self.range is None:
            return None
        low, high = self.range
        margin = DEFAULT_MARGIN * (high - low) if self.margin is None else self.margin
        return low - margin, high + margin

    @model_validator(mode="after")
    def _home_is_in_range(self) -> "Joint":
        if self.range and not self.range[0] <= self.home <= self.range[1]:
            raise ValueError(f"home {self.home} is outside range {list(self.range)}. Change one of them.")
        return self


class Actuator(SparseSchema):
    """The motor of one joint. Within its limit, it gives this torque for a command, by its mode:

    position: kp (command - q) - kd dq/dt
    velocity: kd (command - dq/dt), where kd is at most torque_limit / |command|
    torque: command - kd dq/dt
    """

    optional_keys = ("stall_torque",)

    kind: Literal["drive", "servo"] = "drive"  # a drive controls its current, and a hobby servo its voltage
    mode: Literal["position", "velocity", "torque"]
    torque_limit: Positive  # N m
    torque_limit_guessed: bool = False  # no real motor is driven on it; see `require_confirmed_limits`
    kp: NonNegative = 0.0  # N m/rad
    kd: NonNegative = 0.0  # N m s/rad
    no_load_speed: Positive | None = None  # rad/s; driving torque falls linearly to zero there
    continuous_torque: Positive | None = None  # N m that the motor can give indefinitely
    peak_time: Annotated[float, Field(gt=0, le=600)] = (
        2.0  # s for which it can give `torque_limit`, from cold
    )
    max_temperature: float | None = None  # deg C
    load_friction: Share = 0.0  # a servo's added dry friction, as a share of its motor's torque
    rate_limit: Positive | None = None  # rad/s at which a servo moves its own target
    acceleration_limit: Positive | None = None  # rad/s2, likewise
    stall_torque: Positive | None = None  # N m that a servo gives at rest at full duty; else `torque_limit`
    # How the real motor differs from an ideal one. Only simulations read these.
    strength: Positive = 1.0  # delivered over asked torque
    kp_factor: Positive = 1.0  # its true gains over those above
    kd_factor: NonNegative = 1.0
    backlash: NonNegative = 0.0  # rad of free play between a position motor and its joint

    @property
    def ideal(self) -> "Actuator":
        """This motor made ideal: with its nominal strength and gains, and no backlash."""
        return self.model_copy(update={"strength": 1.0, "kp_factor": 1.0, "kd_factor": 1.0, "backlash": 0.0})

    @model_validator(mode="after")
    def _gains_suit_the_mode(self) -> "Actuator":
        if self.mode == "position" and self.kp == 0:
            raise ValueError("a position actuator needs kp above 0. Add it.")
        if self.mode == "velocity" and self.kd == 0:
            raise ValueError("a velocity actuator needs kd above 0. Add it.")
        if self.mode != "position" and self.kp != 0:
            raise ValueError(
                f'kp does nothing on a {self.mode} actuator. Remove it, or set mode = "position".'
            )
        if self.mode != "position" and self.backlash:
            raise ValueError("backlash is simulated only on a position actuator. Remove it.")
        if self.kind == "servo" and not (self.mode == "position" and self.no_load_speed):
            raise ValueError('a servo needs mode = "position" and a no_load_speed. Add them, or a preset.')
        if self.kind == "drive" and (self.load_friction or self.rate_limit or self.acceleration_limit):
            raise ValueError('only a servo has load_friction, or a limit on its target. Set kind = "servo".')
        if self.continuous_torque and self.continuous_torque > self.torque_limit:
            raise ValueError("continuous_torque is above torque_limit, and would do nothing. Lower it.")
        return self


def reading_width(kind: str, grid: tuple[int, int] | None) -> int:
    """Return how many numbers one reading of this kind of sensor has."""
    return math.prod(grid) if grid else _WIDTHS.get(kind, 3)


def check_grid(kind: str, grid: tuple[int, int] | None, spacing: float | None) -> None:
    """Raise ValueError unless a height scan has a grid and a spacing, and any other kind has neither."""
    if kind == "height_scan" and not (grid and spacing):
        raise ValueError("a height_scan needs its points, such as grid = [7, 5] and spacing = 0.1. Add them.")
    if kind != "height_scan" and (grid or spacing):
        raise ValueError("only a height_scan has a grid or a spacing. Remove them.")


class Sensor(SparseSchema):
    """A sensor at a site of the model, or on one of a scene's objects.

    Attributes:
        kind: What it reads. "position" (m) and "orientation" (wxyz) are in the world's frame, and a "pose" is
            both. "gyro", "accelerometer", "velocity" and "force" are in the site's frame. "contact" is a
            foot switch: 1 while the site's body touches something, and else 0. A "height_scan" is the site's
            height above the ground, in m, at each point of a level grid that turns with it.
        site: The name of a site, or of an object.
        use: "judging" for a sensor that the actor may not read.
        noise: A standard deviation, in rad for an orientation. A pose has it on its position.
        bias: The largest constant error. Each simulated robot samples its own.
        spike_share: The share of the samples that are outliers.
        spike_size: Of an outlier, in the sensor's unit.
        stale_after: In s. See `RobotSpec.stale_after`.
        rate: In Hz, of a pose or a height scan, which your own Python reads. By default the robot's.
        delay: In s, from such a sensor's exposure to its sample.
        dropout: The share of its samples that never come. The last one then stands.
        angle_noise: The standard deviation of a pose's orientation, in rad.
        grid: A height scan's number of points, forward and sideways. They are listed row by row, from the
            rear, and from the right within a row.
        spacing: Between those points, in m.
    """

    optional_keys = ("rate", "delay", "dropout", "angle_noise", "grid", "spacing")

    kind: SensorKind
    site: Name
    use: Literal["policy", "judging"] = "policy"
    noise: NonNegative = 0.0
    bias: NonNegative = 0.0
    spike_share: Share = 0.0
    spike_size: NonNegative = 0.0
    stale_after: Annotated[float, Field(ge=0, le=600)] | None = None
    rate: Annotated[float, Field(ge=1, le=2000)] | None = None
    delay: Annotated[float, Field(ge=0, le=1)] = 0.0
    dropout: Annotated[float, Field(ge=0, lt=1)] = 0.0
    angle_noise: Annotated[float, Field(ge=0, le=1)] = 0.0
    grid: Grid | None = None
    spacing: Positive | None = None

    @property
    def width(self) -> int:
        """How many numbers one reading has."""
        return reading_width(self.kind, self.grid)

    @model_validator(mode="after")
    def _keys_suit_the_kind(self) -> "Sensor":
        check_grid(self.kind, self.grid, self.spacing)
        if self.kind not in FED_KINDS and (self.rate or self.delay or self.dropout):
            raise ValueError("only a pose or a height_scan has a rate, a delay or a dropout. Remove them.")
        if self.kind != "pose" and self.angle_noise:
            raise ValueError("only a pose has an angle_noise. Remove it.")
        if self.kind == "contact" and (self.noise or self.bias or self.spike_share or self.spike_size):
            raise ValueError("a contact reads 0 or 1, with no noise, bias or spikes. Remove them.")
        if self.kind in FED_KINDS and (self.spike_share or self.spike_size):
            raise ValueError(f"spikes are not simulated on a {self.kind}. Remove them.")
        return self


class Estimator(Schema):
    """A state estimator that runs on the sensors. Leg odometry gives the IMU's velocity, in its own frame."""

    kind: Literal["leg_odometry"]
    orientation: Name  # the sensors that it reads, beside the encoders
    gyro: Name


class Uncertainty(Schema):
    """The ranges of domain randomisation.

    Each simulated robot samples them uniformly, and the nominal robot sits at their centres.
    """

    mass: PositiveRange = (1.0, 1.0)  # factor, each body
    payload: Range = (0.0, 0.0)  # kg, added to a floating base, or else to the last body
    friction: NonNegativeRange = (1.0, 1.0)  # factor, each joint's dry friction
    damping: NonNegativeRange = (1.0, 1.0)  # factor, each joint
    contact_friction: PositiveRange = (1.0, 1.0)  # factor
    kp: PositiveRange = (1.0, 1.0)  # factor, each actuator
    kd: NonNegativeRange = (1.0, 1.0)  # factor, each actuator
    motor_strength: PositiveRange = (1.0, 1.0)  # factor, each actuator
    motor_speed: PositiveRange = (1.0, 1.0)  # factor on no_load_speed, each actuator
    motor_lag: NonNegativeRange = (0.0, 0.0)  # s, time constant of the torque
    delay: NonNegativeRange = (0.0, 0.0)  # s, from a reading to the command that answers it
    encoder_offset: Range = (0.0, 0.0)  # rad, each joint
    sensor_noise: NonNegativeRange = (1.0, 1.0)  # factor on every noise level

    @model_validator(mode="after")
    def _times_are_seconds(self) -> "Uncertainty":
        for name, (_, longest) in (("delay", self.delay), ("motor_lag", self.motor_lag)):
            if longest > 1.0:
                raise ValueError(f"{name} is in seconds, at most 1. Did you mean {longest / 1000}?")
        return self


class Scatter(Schema):
    """The model error of one of the gate's estimates.

    It is how that estimate varied over the recordings that the robot file was identified from.
    """

    centre: float = 0.0  # the gate's estimate on those recordings, minus the file's own value
    bias: float = 0.0  # how much further the estimate would go, if no bound held it
    std: NonNegative = 0.0  # between the estimates from separate parts of the recordings
    resolution: NonNegative = 0.0  # the standard deviation that the residual's size alone gives one part
    parts: NonNegative = 0.0  # how many parts gave an estimate


class RobotSpec(SparseSchema):
    """The checked content of a robot file, which training, the firmware and the gate all share.

    Make one with `read_robot`. Its fields are the file's keys, and it cannot be changed. The order of
    `joints` is the order of every vector of positions or velocities.
    """

    optional_keys = ("bus",)

    format: int = ROBOT_FORMAT
    name: Name
    model: str  # MJCF: a path from the robot file, or package://PYTHON_PACKAGE/path
    rate: Annotated[float, Field(ge=1, le=2000)] = 50.0  # Hz, of the policy
    watchdog: Annotated[float, Field(gt=0, le=10)] = 0.1  # s without a fresh command, then a fault
    ramp: Annotated[float, Field(ge=0, le=30)] | None = None  # s; see `ramp_ticks`
    safe_state: SafeState = "limp"  # a robot file that names none gets `default_safe_state`
    voltage: NonNegativeRange | None = None  # V; a motor supply outside this is a fault
    joints: Annotated[dict[Name, Joint], Field(min_length=1, max_length=MAX_JOINTS)]
    actuators: Annotated[dict[Name, Actuator], Field(min_length=1)]  # by joint name
    sensors: Annotated[dict[Name, Sensor], Field(max_length=MAX_SENSORS)] = {}
    estimators: dict[Name, Estimator] = {}
    feet: tuple[Name, ...] = ()  # sites of the model
    tool: Name | None = None  # the end effector's site
    left_alone: tuple[str, ...] = ()  # joints of the model with neither encoder nor motor
    uncertainty: Uncertainty = Uncertainty()
    model_error: dict[str, Scatter] = {}  # by KIND or KIND:PART, as `hil identify` measured it
    bus: BusSettings | None = None  # the joints' ids, for a robot with no firmware of ours

    @property
    def period(self) -> float:
        """The control period, in s."""
        return 1.0 / self.rate

    @property
    def actuated(self) -> list[str]:
        """The driven joints in the order of `joints`, which is the order of every command vector."""
        return [name for name in self.joints if name in self.actuators]

    @property
    def ramp_ticks(self) -> int:
        """The control periods over which the gains rise on arming.

        By default they take 0.3 s. Where no joint is position-controlled they take one period, since nothing
        holds such a robot up until its policy starts.
        """
        holds_pose = any(actuator.mode == "position" for actuator in self.actuators.values())
        default = DEFAULT_RAMP if holds_pose else 0.0
        seconds = default if self.ramp is None else self.ramp
        return max(1, round(seconds * self.rate))

    def command_range(self, name: str) -> tuple[float, float]:
        """Return the lowest and highest command of one joint's motor, in rad, rad/s or N m by its mode."""
        actuator = self.actuators[name]
        joint = self.joints[name]
        if actuator.mode == "torque":
            return -actuator.torque_limit, actuator.torque_limit
        if actuator.mode == "velocity":
            top_speed = SPEED_HEADROOM * (joint.velocity_limit or MAX_SPEED)
            return -top_speed, top_speed
        return joint.range or (-math.inf, math.inf)

    def stale_after(self, name: str) -> float:
        """Return the seconds for which sensor `name` may repeat itself exactly, or 0 if there is no limit.

        By default only a noisy IMU is watched: a force sensor in the air may well read the same. For a fed
        sensor, it is the time for which no sample may come.
        """
        sensor = self.sensors[name]
        if sensor.stale_after is not None:
            return sensor.stale_after
        if sensor.kind in FED_KINDS:
            return max(FED_STALE_S, 2 / (sensor.rate or self.rate))
        is_noisy_imu = sensor.kind in IMU_KINDS and sensor.noise > 0
        return STALE_PERIODS * self.period if is_noisy_imu else 0.0

    @property
    def sensor_widths(self) -> dict[str, int]:
        """The length of each reading, by name. The encoders come first, then the declared sensors."""
        declared = {name: sensor.width for name, sensor in self.sensors.items()}
        return dict.fromkeys(ENCODERS, len(self.joints)) | declared

    @property
    def fed_sensors(self) -> list[str]:
        """The sensors that the user's Python reads, and no firmware or bus."""
        return [name for name, sensor in self.sensors.items() if sensor.kind in FED_KINDS]

    @property
    def on_device(self) -> "RobotSpec":
        """The robot as its firmware or its bus knows it, which is without the fed sensors."""
        wired = {name: sensor for name, sensor in self.sensors.items() if sensor.kind not in FED_KINDS}
        return self.model_copy(update={"sensors": wired}) if self.fed_sensors else self

    def with_sensors(self, **sensors: Sensor) -> "RobotSpec":
        """Return the robot with these sensors too, such as a camera's on an object of a task's scene."""
        return RobotSpec(**dict(self) | {"sensors": self.sensors | sensors})

    @model_validator(mode="after")
    def _parts_agree(self) -> "RobotSpec":
        for name in self.bus.ids if self.bus else ():
            if name not in self.joints:
                raise ValueError("bus.ids: " + unknown("joint", name, self.joints))
        for name in self.actuators:
            if name not in self.joints:
                raise ValueError("actuators: " + unknown("joint", name, self.joints))
        for name in self.left_alone:
            if name in self.joints:
                raise ValueError(f"{name!r} is in both joints and left_alone. Remove it from one.")
        for name in (*self.sensors, *self.estimators):
            if name in RESERVED_NAMES or "/" in name or (name in self.sensors and name in self.estimators):
                raise ValueError(f"the name {name!r} is reserved, taken or has a slash. Choose another.")
        for name, estimator in self.estimators.items():
            if not self.feet:
                raise ValueError(f'estimators.{name} needs the feet. Add their sites: feet = ["a", "b"]')
            for kind, sensor in (("orientation", estimator.orientation), ("gyro", estimator.gyro)):
                fitting = [key for key, declared in self.sensors.items() if declared.kind == kind]
                if sensor not in fitting:
                    raise ValueError(f"estimators.{name}: " + unknown(f"{kind} sensor", sensor, fitting))
        if self.watchdog < 2 * self.period:
            raise ValueError(
                f"watchdog {self.watchdog} s would trip between commands at {self.rate:g} Hz. "
                f"Set it to {2 * self.period:g} or more."
            )
        return self
