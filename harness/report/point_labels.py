"""Names beside points, placed when the figure is drawn so that they cover as little as possible."""

from collections.abc import Sequence
from itertools import product
from typing import Any, NamedTuple

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.backend_bases import RendererBase
from matplotlib.colors import to_rgb
from matplotlib.transforms import Bbox

_SIDES = ((1, 0), (0, 1), (-1, 0), (0, -1), (1, -1), (-1, 1), (1, 1), (-1, -1))
_GAPS = (4.0, 7.0, 12.0)
"""In points, from the marker's centre."""
_DARKER = 0.75
"""A colour that suits a marker may be too faint for small letters."""
_UNFIT = 1000
"""The cost of covering another text, or of leaving the axes."""
_STEPS = np.linspace(0, 1, 12)[:, None, None]


class PointLabel(NamedTuple):
    text: str
    point: tuple[float, float]
    colour: Any


class _Placer(Artist):
    """It is drawn first, and only moves the texts. One that finds no room is hidden."""

    def __init__(self, axes: Axes, labels: Sequence[PointLabel]) -> None:
        super().__init__()
        self.set(zorder=-np.inf, in_layout=False)
        style: dict[str, Any] = {"textcoords": "offset points", "fontsize": "small", "in_layout": False}
        self._plot = axes
        self._texts = [
            axes.annotate(x.text, x.point, (0, 0), color=_DARKER * np.array(to_rgb(x.colour)), **style)
            for x in labels
        ]

    def draw(self, renderer: RendererBase) -> None:
        unit, taken = float(np.asarray(renderer.points_to_pixels(1.0))), list[Bbox]()
        markers, curves = self._obstacles()

        def cost(box: Bbox, point: np.ndarray) -> float:
            outside = self._plot.bbox.padded(2 * unit).count_contains(box.corners()) < 4
            others = markers[np.abs(markers - point).max(axis=1) > unit]
            near = (box.padded(x * unit).count_contains(others) for x in (2.5, 6))
            crossed = box.padded(unit).count_contains(curves) > 0
            return float(
                _UNFIT * (box.count_overlaps(taken) + outside) + np.dot([*near], [10, 1]) + 3 * crossed
            )

        for text in self._texts:
            text.set(visible=True, position=(0, 0))
            here, point = text.get_window_extent(renderer), self._plot.transData.transform(text.xy)
            moves = [
                point - here.p0 + gap * unit * side / np.hypot(*side) + here.size * (side - 1) / 2
                for gap, side in product(_GAPS, np.array(_SIDES))
            ]
            costs = [cost(here.translated(*x), point) + 2 * (n // len(_SIDES)) for n, x in enumerate(moves)]
            move = moves[int(np.argmin(costs))]
            text.set(position=tuple(move / unit), visible=min(costs) < _UNFIT)
            taken += [here.translated(*move).padded(unit / 2)] * text.get_visible()

    def _obstacles(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the markers, and points along the curves, in pixels."""
        markers, curves = [np.empty((0, 2))], [np.empty((0, 2))]
        for line in self._plot.lines:
            points = np.asarray(line.get_transform().transform_path(line.get_path()).vertices)
            if line.get_marker() != "None":
                markers.append(points)
            if line.get_linestyle() != "None":
                curves.append((points[:-1] * _STEPS + points[1:] * (1 - _STEPS)).reshape(-1, 2))
        return np.concatenate(markers), np.concatenate(curves)


def label_points(axes: Axes, labels: Sequence[PointLabel]) -> None:
    """The first have the first choice of a place."""
    axes.add_artist(_Placer(axes, labels))
