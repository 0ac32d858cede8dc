"""The baseline for a set of episodes: the bundle's own where they follow its script, or else a new one."""

import hashlib
from collections.abc import Sequence

from deploy.bundle import Bundle, unpack_arrays
from deploy.contract import ScriptedEpisode
from firmware_bridge.errors import InputError
from firmware_bridge.files import cache_folder, make_folder, write_atomically
from sim_train.baseline import BASELINE, Baseline, simulate_baseline
from sim_train.progress import Progress
from sim_train.run import versions
from sim_train.subject import Subject


def baseline_for(
    bundle: Bundle, subject: Subject, episodes: Sequence[ScriptedEpisode], explore: bool, progress: Progress
) -> tuple[Baseline, bool]:
    """Also says whether it came from the bundle."""
    script = list(bundle.script.episodes)
    if not explore and all(episode in script for episode in episodes):
        chosen = [script.index(episode) for episode in episodes]
        if len(set(chosen)) == len(chosen):
            return Baseline.of_arrays(bundle.arrays(BASELINE)).of_episodes(chosen), True

    key = hashlib.sha256(repr((episodes, explore, bundle.description, versions())).encode())
    for name in sorted(bundle.files):
        key.update(bundle.files[name])
    path = cache_folder() / "baselines" / f"{key.hexdigest()}.npz"
    try:
        return Baseline.of_arrays(unpack_arrays(path.read_bytes(), path)), False
    except (OSError, InputError):
        progress("Simulating a baseline for these episodes", None, "")
    baseline = simulate_baseline(subject, episodes, explore=explore)
    try:
        make_folder(path.parent)
        write_atomically(path, baseline.pack())
    except InputError as error:
        progress("The baseline was not cached", None, str(error))
    return baseline, False
