"""Draws the charts that go with a section of a report."""

from plotly.graph_objects import Figure

from ...model.index import IndexedRun
from .. import blocks
from ..views.fabric import Fabric
from ..views.sections import Section
from . import figures, gpu_charts, heat_map, soak_plot


def charts_of(run: IndexedRun, block: blocks.Section) -> list[Figure]:
    match subject := block.subject:
        case Section() if any(series.copy for series in subject.series):
            return gpu_charts.draw(subject.series)
        case Section():
            return figures.for_section(run, subject)
        case Fabric() if any(link.bits_per_s for link in subject.links):
            soaked = [link for link in subject.links if link.soak]
            soak_charts = [soak_plot.draw(run, soaked)] if soaked else []
            return [heat_map.draw(subject, run.pass_mark), *soak_charts]
    return block.charts() if block.charts else []
