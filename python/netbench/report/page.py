"""The HTML report: one file, which needs no network."""

import jinja2
from plotly.offline import get_plotlyjs

from .. import units
from ..judge import curves
from ..judge.findings.wording import clock_time
from ..results.model import Run
from ..textfile import printable
from . import checkup, figures, phrases
from .sections import sections, skips

_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader(__package__),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    finalize=lambda value: (
        printable(value) if type(value) is str else "–" if value is None else value
    ),
)
_TEMPLATES.globals.update(
    units=units, phrases=phrases, curves=curves, checkup=checkup, clock_time=clock_time
)


def render(run: Run) -> str:
    parts = sections(run)
    plots = [
        [figure.to_plotly_json() for figure in figures.for_section(run, part)] for part in parts
    ]
    return _TEMPLATES.get_template("report.html").render(
        run=run, sections=parts, skips=skips(run), plots=plots, plotly=get_plotlyjs()
    )
