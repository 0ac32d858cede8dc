"""The steps to 90% success from another robot's policy, and from nothing."""

import argparse
from functools import partial
from pathlib import Path
from typing import Any

from benchmarks.support.harness import Benchmark
from benchmarks.support.racing import Judge, Ours, race
from sim_train.agent.task_file import TaskConfig, load_task
from sim_train.training.warm_start import with_warm_defaults


def steps_to_success(config: TaskConfig, seed: int, source: Path | None, limit: float) -> dict[str, Any]:
    """Race one training, for at most `limit` seconds."""
    return race(Ours(config, seed, source=source), Judge(config), limit)


def main() -> None:
    """Race each start, and print the warm one's steps over each other's."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("task", type=Path, metavar="TASK", help="the new robot's task file")
    parser.add_argument("source", type=Path, metavar="RUN", help="the other robot's run")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--seconds", type=float, default=300.0, help="the most for one training")
    benchmark = Benchmark("warm_start", parser)
    options = benchmark.options
    guided = load_task(options.task)
    unguided = guided.changed(["guide_steps=0"])
    starts = {
        "warm": (with_warm_defaults(guided, options.source), options.source),
        "guide": (guided, None),
        "nothing": (unguided, None),
    }
    runs = {
        name: benchmark.step(name, partial(steps_to_success, config, options.seed, source, options.seconds))
        for name, (config, source) in starts.items()
    }
    ratios = {f"over_{name}": runs["warm"]["steps"] / runs[name]["steps"] for name in ("guide", "nothing")}
    benchmark.finish(ratios | runs)


if __name__ == "__main__":
    main()
