"""What every report shares: one self-contained HTML page, with its plots as SVG."""

import base64
import io
from collections.abc import Callable
from typing import Any

import matplotlib
from jinja2 import ChoiceLoader, Environment, PackageLoader, StrictUndefined
from matplotlib.figure import Figure

COLOURS = ("#0b6fb8", "#d1500f", "#7a3fb0", "#2c8a5a")  # told apart with any colour vision
SIMULATED, MEASURED = "#9aa7b8", "#1b2430"
_STYLE: Any = {
    "font.size": 9,
    "text.parse_math": False,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": "#8892a0",
    "svg.hashsalt": "report",
}


def templates(package: str) -> Environment:
    """Those in `package`, which may extend `base.html`. Every value is escaped."""
    loader = ChoiceLoader([PackageLoader(each, ".") for each in (package, __name__)])
    return Environment(loader=loader, autoescape=True, undefined=StrictUndefined, trim_blocks=True)


def picture(draw: Callable[[Figure], None]) -> str:
    """What `draw` puts on a card-sized figure, as a data URI."""
    with matplotlib.rc_context(_STYLE):
        figure, file = Figure(figsize=(5.2, 1.9), layout="constrained"), io.BytesIO()
        draw(figure)
        figure.savefig(file, format="svg", transparent=True, metadata={"Date": None, "Creator": None})
    return "data:image/svg+xml;base64," + base64.b64encode(file.getvalue()).decode()
