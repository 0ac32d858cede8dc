"""`--approve`: choosing the trial whose recordings become each baseline, and copying them there."""

import json
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from firmware_bridge.errors import InputError
from firmware_bridge.formats.files import write_atomically
from firmware_bridge.formats.schema import Schema, load_json, parse, read_text
from firmware_bridge.outputs import Output, OutputFile, kinds
from firmware_bridge.outputs.output import spare_name
from hil.gate import RECORDING
from hil.history.nights import LISTING
from hil.suite.file import Trial

_LISTING_KIND = kinds.OutputKind("a list of approved recordings", kinds.json_with("approved"))


class _Listing(Schema):
    approved: tuple[str, ...]


def trials_to_approve(trials: Sequence[Trial]) -> list[Trial]:
    """Pick, for each baseline, the one trial whose recordings are to become it. Call before any case runs.

    That is the first seed of a case that expects `pass`. Of several such cases, it is the one with no faults.

    Raises:
        InputError: If that choice is ambiguous or impossible, or a baseline's place cannot be written.
    """
    by_baseline: defaultdict[Path, list[Trial]] = defaultdict(list)
    for trial in trials:
        if trial.case.baseline and trial.seed == trial.case.seeds[0]:
            by_baseline[approved_path(trial).resolve()].append(trial)
    to_approve = []
    for place, sharing in by_baseline.items():
        if _is_file(place) and place.parent in by_baseline:
            raise InputError(f"The baseline {place} lies in another, {place.parent}. Keep the two apart.")
        chosen = _approver_among(sharing)
        if chosen:
            to_approve.append(chosen)
    for trial in to_approve:
        # A case's command names its own recordings, so what it will put in a folder is not yet known.
        if trial.case.rig or _is_file(approved_path(trial)):
            _baseline_output(trial, [RECORDING]).check()
    return to_approve


def keep_as_baseline(trial: Trial, folder: Path) -> Path:
    """Copy the recordings in `folder` to the trial's baseline, and return that place.

    The recordings that they replace are kept, as NAME.old.
    """
    place = approved_path(trial)
    recordings = sorted(folder.glob("*.mcap"))
    if not _is_file(place):
        by_name = {path.name: path for path in recordings}
    elif len(recordings) == 1:
        by_name = {place.name: recordings[0]}
    else:
        raise InputError(f"{trial.name!r} gave {len(recordings)} recordings. Make its baseline a folder.")
    names = list(by_name)
    output = _baseline_output(trial, names)
    with output.draft() as draft:
        for name, recording in by_name.items():
            write_atomically(draft / name, recording.read_bytes())
        if not _is_file(place) and names != [RECORDING]:
            write_atomically(draft / LISTING, json.dumps({"approved": names}, indent=1).encode())
        for name in names:
            earlier = output.folder / name
            if earlier.exists():
                backup = OutputFile(output.folder / spare_name(output.folder, name), kinds.RECORDING)
                backup.write(earlier.read_bytes())
    return place


def approved_path(trial: Trial) -> Path:
    """Return the file or the folder of a trial's approved recordings. Its case must have a `baseline`."""
    return trial.suite_folder / str(trial.case.baseline)


def _approver_among(sharing: Sequence[Trial]) -> Trial | None:
    """Pick the trial to approve among those that share a baseline. None if no case expects a pass."""
    baseline = sharing[0].case.baseline
    passing = [trial for trial in sharing if trial.case.expect == "pass"]
    healthy = [trial for trial in passing if not trial.case.faults]
    candidates = healthy or passing
    if len(candidates) > 1:
        names = " and ".join(repr(trial.case.name) for trial in candidates)
        raise InputError(
            f"The cases {names} share the baseline {baseline}, and any of them could be approved as it. "
            "Give each its own baseline."
        )
    if not candidates and not sharing[0].approved:
        raise InputError(
            f"No case with the baseline {baseline} expects a pass, so none can be approved as it. "
            "Add a healthy case with that baseline."
        )
    return candidates[0] if candidates else None


def _is_file(place: Path) -> bool:
    return place.suffix == ".mcap" or place.is_file()


def _baseline_output(trial: Trial, names: Sequence[str]) -> Output:
    """Declare the files that approving these recordings replaces.

    Every recording in a folder is part of the baseline, so one that came there another way is refused.
    """
    place = approved_path(trial)
    if _is_file(place):
        return Output(place.parent, {place.name: kinds.RECORDING}, overwrite=True)
    listing = place / LISTING
    listed: Sequence[str] = [RECORDING]
    if listing.exists():
        listed = parse(_Listing, load_json(read_text(listing), listing), listing).approved
    for path in trial.approved:
        if path.name not in (*listed, *names):
            raise InputError(
                f"{path} would stay part of the baseline of {trial.case.name!r}, and --approve did not put "
                "it there. Move it, or give the case a baseline of its own."
            )
    outdated = [path.name for path in trial.approved if path.name not in names]
    parts = {LISTING: _LISTING_KIND, **dict.fromkeys((*outdated, *names), kinds.RECORDING)}
    return Output(place, parts, overwrite=True)
