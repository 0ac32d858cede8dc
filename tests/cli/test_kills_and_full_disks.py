"""A short, seeded round of `disturbing.py` for each command. That script holds the checks."""

import json
import subprocess
import sys

import disturbing
import pytest


@pytest.mark.parametrize("command", disturbing.COMMANDS)
def test_no_output_is_lost_or_left_half_written(command, quick_run, tmp_path):
    rounds = "8" if command in ("import-robot", "import-log") else "1"
    options = ["--run", quick_run, "--kills", rounds, "--fills", rounds]
    done = subprocess.run(
        [sys.executable, disturbing.__file__, command, tmp_path, *options],
        capture_output=True,
        text=True,
        check=False,
    )
    assert done.returncode == 0, done.stderr
    assert {"step: old", "step: new", "full disk: old"} <= json.loads(done.stdout).keys()
