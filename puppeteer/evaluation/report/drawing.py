"""What the charts share: their look, the agents' colours, and becoming an image. No text in them is read as markup."""

import base64
import io
import warnings
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Self

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from puppeteer.evaluation.trial import LEARNED

INK, MUTED, FAINT, BLUE, ORANGE = "#1b2430", "#5d6877", "#a9b2be", "#1f5fd1", "#d9620f"
_AGENT_COLOURS = ("#4e79a7", "#e9a23b", "#59a14f", "#b07aa1", "#4fb3b0", "#d96a6c", "#9c755f", "#c4bd3c")

_STYLE: dict[Any, Any] = {
    "text.parse_math": False,
    # The browser draws the text, in any script. With no random ids, equal runs give equal files.
    "svg.fonttype": "none",
    "svg.hashsalt": "report",
    "font.sans-serif": ["Arial", "Helvetica", "Liberation Sans", "DejaVu Sans"],
    "font.size": 9.5,
    "text.color": INK,
    "axes.labelcolor": MUTED,
    "axes.edgecolor": FAINT,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "axes.formatter.useoffset": False,
    "grid.color": "#eceff3",
    "xtick.color": MUTED,
    "ytick.color": MUTED,
    "xtick.major.size": 0,
    "ytick.major.size": 0,
    "legend.frameon": False,
    "legend.fontsize": 9,
}


@dataclass(frozen=True)
class Cast:
    """The agents that get a colour of their own, the most called first. The others are drawn as one."""

    colours: dict[str, str]
    others: tuple[str, ...]

    @classmethod
    def of(cls, results: dict[str, Any]) -> Self:
        calls: Counter[str] = Counter()
        for point in results["policies"][LEARNED]["curve"]:
            calls.update(point["calls"])
        agents, first = [*calls], results["graph"]["before"]["first"]
        agents.sort(key=lambda agent: (-calls[agent], -first.get(agent, 0)))
        own = len(agents) if len(agents) <= len(_AGENT_COLOURS) else len(_AGENT_COLOURS) - 1
        return cls(dict(zip(agents[:own], _AGENT_COLOURS, strict=False)), tuple(agents[own:]))

    @property
    def size(self) -> int:
        return len(self.colours) + len(self.others)

    def colour(self, agent: str | None) -> str:
        return self.colours.get(agent, FAINT) if agent else FAINT


@contextmanager
def styled() -> Iterator[None]:
    """Draw and save within this. A user's matplotlibrc has no say: it might hand names to TeX."""
    with matplotlib.rc_context(), warnings.catch_warnings():
        matplotlib.rcdefaults()
        matplotlib.rcParams.update(_STYLE)
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        yield


def canvas(width: float, height: float, left: float = 0.55, bottom: float = 0.45, top: float = 0.1) -> Axes:
    """All in inches. Fixed margins spare the pass that fitting them would take."""
    box = (left / width, bottom / height, 1 - (left + 0.22) / width, 1 - (bottom + top) / height)
    return Figure(figsize=(width, height)).add_axes(box)


def embedded(axes: Axes) -> str:
    """As an image, in which a browser runs nothing and loads nothing."""
    image = io.BytesIO()
    axes.figure.figure.savefig(image, format="svg", metadata=dict.fromkeys(("Date", "Creator", "Format", "Type")))
    return f"data:image/svg+xml;base64,{base64.b64encode(image.getvalue()).decode()}"
