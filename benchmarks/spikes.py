"""What spiked rewards and spiked force readings cost the defaults, and plain PPO."""

from typing import Any

from harness import Benchmark
from trials import PLAIN, Trial, repeat, trial_parser

SEEDS = {"cartpole": 5, "arm": 3, "quadruped": 3}
LEARNERS = {"defaults": (), "plain PPO": PLAIN}
FILTERS = {  # beside the default, which is Hampel on the one-step advantages
    "median of the one-step advantages": ("median_filter=median",),
    "median of the rewards": ("median_filter=median", "median_on=rewards"),
    "median of the finished advantages": ("median_filter=median", "median_on=advantages"),
}
HALVES = {"filter alone": ("value_loss=mse",), "interval critic alone": ("median_filter=none",)}
FORCE_SPIKES = {  # the arm's own sensor has 2%
    "0%": ("robot.sensors.force.spike_share=0",),
    "2%": (),
    "5%": ("robot.sensors.force.spike_share=0.05",),
}


def spiked_rewards(benchmark: Benchmark, task: str) -> dict[str, Any]:
    learners = LEARNERS | (FILTERS if task == "cartpole" else {})
    trials = {
        f"{name}, {data}": Trial(task, settings, spiked=data == "spiked")
        for name, settings in learners.items()
        for data in ("clean", "spiked")
    }
    table = repeat(benchmark, trials, SEEDS[task])
    mean = {name: each["return"]["mean"] for name, each in table.items()}
    return {
        "kept": {name: mean[f"{name}, spiked"] / mean[f"{name}, clean"] for name in learners},
        "clean_cost": 1 - mean["defaults, clean"] / mean["plain PPO, clean"],
        "table": table,
    }


def spiked_forces(benchmark: Benchmark) -> dict[str, Any]:
    trials = {
        f"{name}, {share}": Trial("arm", settings + spikes)
        for share, spikes in FORCE_SPIKES.items()
        for name, settings in (LEARNERS | HALVES).items()
    }
    return repeat(benchmark, trials, SEEDS["arm"])


def main() -> None:
    parser = trial_parser(__doc__)
    parser.add_argument("--tasks", nargs="+", default=list(SEEDS), choices=SEEDS)
    benchmark = Benchmark("spikes", parser)
    tasks = {task: spiked_rewards(benchmark, task) for task in benchmark.options.tasks}
    results: dict[str, Any] = {  # on the worst task
        "kept": min(each["kept"]["defaults"] for each in tasks.values()),
        "clean_cost": max(each["clean_cost"] for each in tasks.values()),
        "tasks": tasks,
    }
    benchmark.finish(results | ({"force_spikes": spiked_forces(benchmark)} if "arm" in tasks else {}))


if __name__ == "__main__":
    main()
