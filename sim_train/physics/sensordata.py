"""MuJoCo's flat sensor array, by name."""

from torch import Tensor

from sim_train.physics.model import FORCES, Model
from sim_train.rotations import to_local


def split_sensors(model: Model, sensordata: Tensor) -> dict[str, Tensor]:
    values = {}
    for name, sensor in model.sensors.items():
        start = model.sensor_starts[name]
        if sensor.kind in FORCES:  # its site's quaternion, then the force in the world's frame
            values[name] = to_local(sensordata[:, start : start + 4], sensordata[:, start + 4 : start + 7])
        else:
            start += 2 if sensor.kind == "height" else 0
            values[name] = sensordata[:, start : start + sensor.width]
    return values
