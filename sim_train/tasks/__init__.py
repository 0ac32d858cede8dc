"""What a task class is written with."""

from deploy.contract import Metric
from sim_train.scene import Probe, Pushes, Scene, Start
from sim_train.tasks.step import Step, Term
from sim_train.tasks.task import History, Observed, Result, Reward, Task, TaskSettings

__all__ = [
    "History",
    "Metric",
    "Observed",
    "Probe",
    "Pushes",
    "Result",
    "Reward",
    "Scene",
    "Start",
    "Step",
    "Task",
    "TaskSettings",
    "Term",
]
