"""Compiles the firmware core for this machine, once for each version of its source."""

import hashlib
import os
import platform
import shlex
import shutil
import subprocess
import tempfile
from pathlib import Path

from firmware_bridge.errors import InputError
from firmware_bridge.files import cache_folder
from firmware_bridge.spec import MAX_JOINTS, MAX_SENSORS

SOURCE_FOLDER = Path(__file__).parent / "firmware"
# The tests make these errors. Here a newer compiler's new warning must not stop a user.
WARNINGS = ("-Wall", "-Wextra", "-Wpedantic", "-Wconversion", "-Wshadow", "-Wdouble-promotion", "-Wvla")
_FLAGS = (
    "-std=c99",
    "-O2",
    "-ffp-contract=off",  # fused multiply-adds would round differently on different processors
    "-shared",
    "-fPIC",
    f"-DDG_MAX_JOINTS={MAX_JOINTS}",
    f"-DDG_MAX_SENSOR_VALUES={4 * MAX_SENSORS}",
    *WARNINGS,
)
_INSTALL = "Install one with `sudo apt install build-essential`, or name yours in the CC variable."


def build_for_host() -> Path:
    """The path of the shared library."""
    compiler = shlex.split(os.environ.get("CC", "")) or ["cc"]
    digest = hashlib.sha256(repr((compiler, _FLAGS, platform.system(), platform.machine())).encode())
    for source in sorted(SOURCE_FOLDER.glob("*.[ch]")):
        digest.update(source.read_bytes())
    cache = cache_folder()
    library = cache / f"firmware-{digest.hexdigest()[:16]}.so"
    if library.exists():
        return library
    if shutil.which(compiler[0]) is None:
        raise InputError(f"A simulated rig needs a C compiler, and {compiler[0]!r} was not found. {_INSTALL}")
    try:
        cache.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=cache) as scratch:
            built = Path(scratch) / library.name
            command = [*compiler, *_FLAGS, *map(str, sorted(SOURCE_FOLDER.glob("*.c"))), "-o", str(built)]
            result = subprocess.run(command, capture_output=True, text=True, errors="replace")
            if result.returncode:
                raise InputError(
                    f"{compiler[0]} could not build the firmware:\n{result.stderr[-2000:]}\n"
                    f"It needs a working C99 compiler. {_INSTALL}"
                )
            built.replace(library)
    except OSError as error:
        raise InputError(
            f"Cannot build the firmware in {cache}: {error.strerror}. "
            "Set XDG_CACHE_HOME to a folder that you can write to."
        ) from None
    return library
