"""The one way in which a command writes an output, whether a file or a folder.

- An output is never one of the command's own inputs.
- It replaces only what Driftgate wrote, and only with `overwrite`.
- The old one stays until the new one is whole.
- Two commands cannot write one output at once.
"""

from firmware_bridge.outputs.output import Output
from firmware_bridge.outputs.single_file import OutputFile

__all__ = ["Output", "OutputFile"]
