"""The flow between agents: a column of agents, with arcs down its right side and up its left."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

from matplotlib.axes import Axes
from matplotlib.colors import to_rgba
from matplotlib.patches import FancyBboxPatch, PathPatch, Polygon
from matplotlib.path import Path

from puppeteer.evaluation.report.drawing import INK, MUTED, ORANGE, Cast, canvas
from puppeteer.evaluation.text import label

RARE = 0.01  # per episode; rarer steps are not drawn
# In inches, from the middle.
_HALF_BOX, _HALF_WIDTH, _ROW = 0.8, 2.1, 0.5
_RIBBON = "#dde2e9"

Node = str | None  # None stands for the agents with no colour of their own


def flow_charts(graphs: dict[str, Any], cast: Cast) -> dict[str, Axes]:
    """With the same agents in the same places, and on one scale, so that they can be compared."""
    after = graphs["after"]
    nodes: list[Node] = [*sorted(cast.colours, key=lambda a: after["last"].get(a, 0) - after["first"].get(a, 0))]
    nodes += [None] if cast.others else []
    flows = {when: _flows(graph, nodes) for when, graph in graphs.items()}
    most = max([1, *(share for _, _, *steps in flows.values() for part in steps for share in part.values())])
    return {when: _chart(nodes, cast, most, *flow) for when, flow in flows.items()}


def _flows(graph: dict[str, Any], nodes: Sequence[Node]) -> tuple[Counter[Any], ...]:
    """Per episode, by row: the first calls, the last, the steps onward, and the steps that close a cycle."""
    row = {node: index for index, node in enumerate(nodes)}
    first, last, edges, closing = parts = tuple[Counter[Any], ...](Counter() for _ in range(4))
    for total, key in ((first, "first"), (last, "last")):
        for agent, share in graph[key].items():
            total[row.get(agent, len(row) - 1)] += share
    for total, key in ((edges, "edges"), (closing, "closing_edges")):
        for edge in graph[key]:
            total[row.get(edge["from"], len(row) - 1), row.get(edge["to"], len(row) - 1)] += edge["per_episode"]
    edges -= closing
    return tuple(Counter({key: share for key, share in part.items() if share >= RARE}) for part in parts)


def _chart(nodes: Sequence[Node], cast: Cast, most: float, *flows: Counter[Any]) -> Axes:
    first, last, onward, closing = flows
    height, middle = _ROW * (len(nodes) + 0.6), _ROW * (len(nodes) - 1) / 2
    axes = canvas(2 * _HALF_WIDTH + 0.44, height, left=0.22, bottom=0, top=0)
    axes.set(xlim=(-_HALF_WIDTH, _HALF_WIDTH), ylim=(middle + height / 2, middle - height / 2))
    axes.set_axis_off()
    for side, name, ends in ((-1, "question", first), (1, "stop", last)):
        outer, inner = side * (_HALF_WIDTH - 0.12), side * _HALF_BOX
        for row, share in ends.items():
            bend, y = (outer + inner) / 2, row * _ROW
            _curve(
                axes, [(outer, middle), (bend, middle), (bend, y), (inner, y)], _RIBBON, 1 + 17 * share / ends.total()
            )
        box = {"boxstyle": "round,pad=0.4", "fc": _RIBBON, "ec": "none"}
        axes.text(outer, middle, name, ha="center", va="center", rotation=90, size=9, color=INK, bbox=box)
    for steps, colour, further in ((onward, INK, 0), (closing, ORANGE, 0.14)):
        for (source, target), share in steps.items():
            _arc(axes, source, target, share / most, colour, further)
    for row, node in enumerate(nodes):
        used = row in first or row in last or any(row in pair for pair in onward + closing)
        colour, name = cast.colour(node), label(node, 22) if node else f"{len(cast.others)} other agents"
        look: dict[str, Any] = {"fc": to_rgba(colour, 0.2), "ec": colour} if used else {"fc": "white", "ec": _RIBBON}
        corner = (-_HALF_BOX, row * _ROW - 0.17)
        axes.add_artist(FancyBboxPatch(corner, 2 * _HALF_BOX, 0.34, "round,pad=0,rounding_size=0.06", **look))
        axes.text(0, row * _ROW, name, ha="center", va="center", size=9, color=INK if used else MUTED)
    return axes


def _arc(axes: Axes, source: int, target: int, size: float, colour: str, further: float) -> None:
    """It leaves a box just below its middle, and arrives just above."""
    side, width = 1 if target >= source else -1, 0.6 + 6 * size
    head, look = 0.06 + width / 90, to_rgba(colour, min(0.3 + 2.5 * size, 0.9))
    start, end = source * _ROW + side * 0.09, target * _ROW - side * 0.09
    edge, reach = (
        side * _HALF_BOX,
        side * (_HALF_BOX + 0.26 + width / 35 + further + 0.26 * abs(target - source) ** 0.7),
    )
    base = edge + side * head
    _curve(axes, [(edge, start), (reach, start), (reach, end), (base, end)], look, width)
    axes.add_artist(Polygon([(edge, end), (base, end - 0.6 * head), (base, end + 0.6 * head)], fc=look, lw=0))


def _curve(axes: Axes, points: list[tuple[float, float]], colour: Any, width: float) -> None:
    path = Path(points, [Path.MOVETO, *[Path.CURVE4] * 3])
    axes.add_artist(PathPatch(path, fill=False, ec=colour, lw=width, capstyle="butt"))
