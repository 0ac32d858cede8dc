"""The baseline for a set of episodes: the bundle's own where they follow its script, or else a new one."""

from deploy.bundle import BASELINE, Bundle
from deploy.engine import Floats
from hil.data.evidence import Evidence
from hil.verdict.cache import cached
from sim_train.baseline import Baseline, simulate_baseline
from sim_train.progress import Progress
from sim_train.subject import Subject


def baseline_for(
    bundle: Bundle, subject: Subject, evidence: Evidence, progress: Progress
) -> tuple[Baseline, int]:
    """Also says how many of the episodes had to be simulated."""
    stored, script = Baseline.of_arrays(bundle.arrays(BASELINE)), list(bundle.script.episodes)
    episodes, steering = evidence.scripts, evidence.steering
    like = (
        stored
        if not (evidence.explore or steering or max(each.steps for each in episodes) > stored.span)
        else None
    )
    new = [each for each in episodes if not (like and each in script)]

    def simulate() -> dict[str, Floats]:
        return simulate_baseline(
            subject, new, explore=evidence.explore, steering=steering, like=like
        ).arrays()

    if new:
        inputs = new, evidence.explore, [each.tobytes() for each in steering or ()], like is None
        fresh = Baseline.of_arrays(cached(bundle, "baselines", inputs, simulate, progress))
        if not like:
            return fresh, len(new)
        stored = stored.beside(fresh)
    known = script + new
    return stored.of_episodes([known.index(each) for each in episodes]), len(new)
