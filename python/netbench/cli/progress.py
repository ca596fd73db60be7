"""Progress on standard error: a live line on a terminal, and otherwise a plain line a step."""

import contextlib
import sys
from collections.abc import Iterator

from ..progress import Progress
from ..textfile import printable


class ShownProgress(Progress):
    #: What is going on, for the message if the run is interrupted.
    step = "starting"

    def doing(self, text: str) -> None:
        self.step = text


@contextlib.contextmanager
def shown_progress() -> Iterator[ShownProgress]:
    if sys.stderr.isatty():
        live = LiveProgress()
        with live.display:
            yield live
    else:
        yield PlainProgress()


class PlainProgress(ShownProgress):
    def __init__(self) -> None:
        self._steps = self._done = 0

    def expect(self, steps: int) -> None:
        self._steps = steps

    def done(self, text: str) -> None:
        self._done += 1
        print(f"[{self._done}/{self._steps}] {printable(text)}", file=sys.stderr, flush=True)


class LiveProgress(ShownProgress):
    def __init__(self) -> None:
        from rich import progress
        from rich.console import Console

        self.display = progress.Progress(
            progress.SpinnerColumn(),
            progress.BarColumn(bar_width=16),
            progress.TimeElapsedColumn(),
            progress.TextColumn("{task.description}", markup=False),
            console=Console(stderr=True),
            transient=True,
            # Drawing takes a processor from the measurement if this machine is one of the hosts.
            refresh_per_second=2,
        )
        self._task = self.display.add_task("", total=None)

    def expect(self, steps: int) -> None:
        self.display.update(self._task, total=steps)

    def doing(self, text: str) -> None:
        super().doing(text)
        self.display.update(self._task, description=printable(text))

    def done(self, text: str) -> None:
        self.display.advance(self._task)
