"""Declaring the files that a suite writes, so that it never replaces one that is not its own."""

import glob
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from firmware_bridge.errors import InputError
from firmware_bridge.formats.schema import load_json
from firmware_bridge.outputs import Output, kinds
from firmware_bridge.outputs.output import files_in
from hil.gate import RECORDING, gate_output
from hil.history.nights import CASE
from hil.suite.approval import approved_path
from hil.suite.file import Trial

# In the suite's folder. The JUnit file is written last, so it shows that the suite has finished.
JUNIT = "junit.xml"
SUMMARY = "summary.md"
# In each trial's folder, beside its `CASE`.
LOG = "command.log"  # the standard error of the case's command
PRINTED = "printed"  # its standard output

# How to recognise each file from its content.
_SUMMARY = kinds.OutputKind(
    "a suite's summary",
    kinds.starts_like(rb"## [^\n]*\n\r?\n\d+ of \d+ cases went as expected\."),
    b"\n<!-- %s -->\n",
)
_JUNIT = kinds.OutputKind(
    "a suite's result",
    kinds.starts_like(
        rb"<\?xml version='1.0' encoding='utf-8'\?>\s+"
        rb'<testsuites (tests="\d+" failures="\d+" errors="\d+" time="[\d.]+")>\s+<testsuite \1 name='
    ),
)
_RESULT = kinds.OutputKind("a case's result", kinds.json_with("folder", "status", "expected"))
_ANY_CONTENT = kinds.OutputKind("a file of the case's command", lambda _: True)


def reports_output(out: Path, overwrite: bool, inputs: Sequence[Path] = ()) -> Output:
    """Declare the suite's two reports in `out`. None of `inputs` may be among them."""
    return Output(out, {SUMMARY: _SUMMARY, JUNIT: _JUNIT}, overwrite, inputs)


def suite_output(file: Path, trials: Sequence[Trial], out: Path, overwrite: bool) -> Output:
    """Declare the reports and every trial's folder as one output, with all that the suite `file` reads."""
    inputs = [file]
    for trial in trials:
        inputs += [trial.bundle, *trial.approved]
        if trial.case.calibration:
            inputs.append(trial.suite_folder / trial.case.calibration)
        if trial.case.baseline:  # which may not exist yet
            place = approved_path(trial)
            inputs.append(place if place.suffix == ".mcap" else place / RECORDING)
    return reports_output(out, overwrite, inputs).including(
        *(gate_output(out / trial.folder, overwrite) for trial in trials),
        *(case_output(trial, out) for trial in trials),
    )


def case_output(trial: Trial, out: Path) -> Output:
    """Declare one trial's folder in `out`.

    It locks only `case.json`, since the gate or the case's command must be able to write the rest.
    """
    folder = out / trial.folder
    extras = dict(gate_output(folder, overwrite=True).parts)
    if trial.case.command:
        extras["*.mcap"] = kinds.RECORDING
        for name in (LOG, PRINTED, *_left_by_command(folder)):
            extras[glob.escape(name)] = _ANY_CONTENT
    return Output(folder, {CASE: _RESULT}, overwrite=True, extras=extras)


def _left_by_command(folder: Path) -> set[str]:
    """The files that an earlier run of the case's command left, as its `case.json` lists them."""
    with suppress(OSError, InputError, TypeError):
        listed = load_json((folder / CASE).read_bytes(), folder / CASE).get("files", ())
        return set(files_in(folder)).intersection(listed)
    return set()
