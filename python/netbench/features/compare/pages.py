"""The HTML pages that show several runs: a comparison, and a history."""

from collections import Counter
from collections.abc import Sequence

from ... import units
from ...model.comparison import Comparison
from ...model.index import indexed
from ...model.run import Run
from ...report.html import page
from ...report.views.run import findings_section
from ...store.history import parse_start_time
from ..registry import FEATURES, verdict_of
from . import history, overlays, trends, view
from .nights import Night


def comparison_page(old: Sequence[Run], new: Sequence[Run], comparison: Comparison) -> str:
    return page.fill(
        page.load_template(__package__, "comparison.html"),
        f"netbench compare: {view.title(comparison)}",
        view.report(comparison),
        run=indexed(new[-1]),
        diagram=FEATURES[new[-1].kind].layout.diagram,
        comparison=comparison,
        links=trends.old_and_new(old, new),
        overlays=overlays.draw([*old, *new], comparison),
    )


def history_page(recorded: Sequence[Run]) -> str:
    """Returns the page of any runs, each with its own verdict."""
    in_order = sorted(recorded, key=lambda run: parse_start_time(run.started))
    return nights_page([Night(run, verdict_of(run)) for run in in_order])


def nights_page(nights: Sequence[Night]) -> str:
    runs, verdicts = [indexed(night.run) for night in nights], [night.verdict for night in nights]
    all_trends = history.trends(runs)
    events = history.events(runs, all_trends, [night.causes for night in nights])
    word_counts = Counter(verdict.word.lower() for verdict in verdicts).most_common()
    changed = units.count(sum(bool(event.figures) for event in events), "run")
    return page.fill(
        page.load_template(__package__, "history.html"),
        f"netbench: the last of {units.count(len(runs), 'run')}",
        [verdicts[-1], view.causes_section(nights[-1].causes), findings_section(runs[-1])],
        run=runs[-1],
        diagram=FEATURES[runs[-1].kind].layout.diagram,
        runs=list(zip(runs, verdicts, strict=True)),
        summary=f"{', '.join(f'{count} {word}' for word, count in word_counts)}. "
        f"A figure changed beyond noise in {changed}.",
        events=events,
        links=trends.of_links(runs, all_trends, events),
        series=trends.of_series(runs, all_trends, events),
        overlays=overlays.draw(runs),
    )
