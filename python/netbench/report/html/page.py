"""Renders a report as one HTML file that needs no network access."""

from collections.abc import Sequence

import jinja2

from ... import units
from ...checks import curves, labels
from ...checks.findings.wording import clock_time
from ...checks.verdict import Verdict
from ...model.catalogue import pattern_of
from ...textfile import printable
from ..blocks import MARKS, Block, Details, FindingCard, Section, StackGroups, tone_of
from ..views import changes, containers, facts, phrases
from ..views.run import Report
from ..views.wiring import wiring
from . import packing, ring
from .charts import Charts
from .section_charts import charts_of

# A page should stay under 2 MB, of which plotly.js takes 1.81 MB. So if the HTML of the details has
# more characters than this, it is compressed too.
MAX_UNPACKED_DETAILS = 60_000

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
_MODULES = (units, labels, phrases, curves, changes, containers, facts, ring, packing)
_TEMPLATES.globals.update({module.__name__.rpartition(".")[2]: module for module in _MODULES})
_TEMPLATES.globals.update(
    MARKS=MARKS,
    charts_of=charts_of,
    kind_of=lambda block: type(block).__name__,
    tone_of=tone_of,
    clock_time=clock_time,
    pattern_of=pattern_of,
    wiring=wiring,
    MAX_UNPACKED_DETAILS=MAX_UNPACKED_DETAILS,
)


def render(report: Report) -> str:
    run = report.run
    hosts = [host.name for host in run.hosts]
    subject = run.name or (f"{len(hosts):,} hosts" if len(hosts) > 4 else labels.host_names(hosts))
    title = ": ".join(filter(None, [f"netbench {run.kind}", subject]))
    # The diagram at the top shows the rates, so the findings can come before the other sections.
    # The stacks are their evidence, and stay with them.
    first = (FindingCard, StackGroups) if run.findings else ()
    blocks = sorted(report.blocks(), key=lambda block: not _contains(block, first))
    template = _TEMPLATES.get_template("report.html")
    return fill(template, title, blocks, run=run, diagram=report.layout.diagram)


def _contains(block: Block, kinds: tuple[type, ...]) -> bool:
    if isinstance(block, Section | Details):
        return any(_contains(child, kinds) for child in block.blocks)
    return isinstance(block, kinds)


def load_template(package: str, name: str) -> jinja2.Template:
    """Returns a template from a feature's `templates` directory. It may extend the shared ones."""
    loader = jinja2.ChoiceLoader([jinja2.PackageLoader(package), jinja2.PackageLoader(__package__)])
    return _TEMPLATES.overlay(loader=loader).get_template(name)


def fill(template: jinja2.Template, title: str, blocks: Sequence[Block], **content: object) -> str:
    """Returns the page. The verdict among `blocks` becomes its banner."""
    (banner,) = (block for block in blocks if isinstance(block, Verdict))
    body = [block for block in blocks if block is not banner]
    return template.render(title=title, verdict=banner, blocks=body, charts=Charts(), **content)
