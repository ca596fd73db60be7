"""Draws the copies within one host: the matrices of their peak rates, and their rates by size."""

from collections.abc import Sequence

import plotly.graph_objects as go

from ...checks.gpu_copies import peak
from ...grouping import grouped
from ...model.catalogue import pattern_of
from ...model.gpus import GpuCopy, end_name, end_order
from ...model.run import Series
from ..views.gpus import Matrix, cell, matrices
from .axes import add_line, add_note, blank, by_size, colour

Copies = Sequence[tuple[GpuCopy, Series]]


def draw(all_series: Sequence[Series]) -> list[go.Figure]:
    rates = [series for series in all_series if not pattern_of(series.pattern).is_latency]
    if not any(series.points for series in rates):
        return []
    # An import has one size in each series, and may have several series for a pair.
    kinds = matrices(rates, name_sizes=all(len(series.points) == 1 for series in rates))
    maps = [_heat_map(matrix) for matrix in kinds if len(matrix.cells) > 1]
    curves = [(series.copy, series) for series in rates if series.copy and series.points[1:]]
    return [*maps, *([_by_size(curves)] if curves else [])]


def _heat_map(matrix: Matrix) -> go.Figure:
    cells = matrix.cells
    rows, columns = (sorted({key[end] for key in cells}, key=end_order) for end in (0, 1))
    figure = blank(matrix.title, "from")
    figure.add_heatmap(
        y=[end_name(source) for source, _ in cells],
        x=[end_name(destination) for _, destination in cells],
        z=[peak(series) / 8e9 for series in cells.values()],
        text=[cell(series, with_share=False) for series in cells.values()],
        texttemplate="%{text}",
        hovertemplate="%{y} → %{x}: %{text}<extra></extra>",
        hoverongaps=False,
        zmin=0,
        colorscale=[(0, "rgba(224,138,30,0.8)"), (1, "rgba(47,126,216,0.3)")],
        showscale=False,
        xgap=1,
        ygap=1,
    )
    axis = {"type": "category", "categoryorder": "array", "showgrid": False}
    to = {"text": "to", "standoff": 4}
    figure.update_xaxes(**axis, categoryarray=list(map(end_name, columns)), title=to)
    figure.update_yaxes(
        **axis, categoryarray=list(map(end_name, rows)), range=[len(rows) - 0.5, -0.5]
    )
    return figure.update_layout(showlegend=False)


def _by_size(copies: Copies) -> go.Figure:
    figure = by_size("Copy rate by size", "GB/s", [series for _, series in copies])
    kinds = grouped(
        ((copy.source is None, copy.destination is None, copy.peer_access), series)
        for copy, series in copies
    )
    for number, alike in enumerate(kinds.values()):
        slowest = min(alike, key=peak)
        rates = [point.bits_per_s / 8e9 for point in slowest.points]
        add_line(
            figure, str(slowest.copy), slowest.sizes.tolist(), rates, line_color=colour(number)
        )
    add_note(figure, "The slowest copy of each kind.")
    return figure
