"""A run's curves, as JSON lines and as TensorBoard events."""

import json
from collections.abc import Mapping

from torch.utils.tensorboard import SummaryWriter

from firmware_bridge.files import write_atomically
from sim_train.run import EVENTS, METRICS, Run


def read_log(run: Run) -> list[dict[str, float]]:
    """The rows written whole. A killed run may have left half of one."""
    path, rows = run.path / METRICS, []
    for line in path.read_text(errors="replace").splitlines() if path.exists() else []:
        try:
            rows.append(json.loads(line))
        except ValueError:
            continue
    return rows


class Log:
    def __init__(self, run: Run, steps: int) -> None:
        """Rows past `steps`, from before a resumed run's checkpoint was reloaded, are dropped."""
        kept = [row for row in read_log(run) if row["steps"] <= steps]
        write_atomically(run.path / METRICS, "".join(json.dumps(row) + "\n" for row in kept).encode())
        self._lines = (run.path / METRICS).open("a", buffering=1)
        self._events = SummaryWriter(
            str(run.path / EVENTS), purge_step=steps + 1 if steps else None, flush_secs=10
        )

    def write(self, steps: int, values: Mapping[str, float]) -> None:
        self._lines.write(json.dumps({"steps": steps, **values}) + "\n")
        for name, value in values.items():
            self._events.add_scalar(name, value, steps)

    def close(self) -> None:
        self._lines.close()
        self._events.close()
