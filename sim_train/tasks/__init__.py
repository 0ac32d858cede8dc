"""What a task class is written with."""

from deploy.contract import Metric
from sim_train.scene import Pushes, Scene, Start
from sim_train.tasks.step import Step
from sim_train.tasks.task import Observed, Result, Reward, Task, TaskSettings

__all__ = [
    "Metric",
    "Observed",
    "Pushes",
    "Result",
    "Reward",
    "Scene",
    "Start",
    "Step",
    "Task",
    "TaskSettings",
]
