"""Progress on standard error: a live line on a terminal, and otherwise a plain line a step."""

import contextlib
import sys

from ..progress import Progress
from ..textfile import printable


class PlainProgress(Progress):
    display = contextlib.nullcontext()
    _steps = _done = 0

    def expect(self, steps: int) -> None:
        self._steps = steps

    def waiting(self, text: str) -> None:
        super().waiting(text)
        print(printable(self.activity), file=sys.stderr, flush=True)

    def done(self, outcome: str) -> None:
        self._done += 1
        print(f"[{self._done}/{self._steps}] {printable(outcome)}", file=sys.stderr, flush=True)


class LiveProgress(Progress):
    def __init__(self) -> None:
        from rich import progress
        from rich.console import Console
        from rich.table import Column

        super().__init__()
        # The spinner and the cut are those that any character set can show.
        cropped = Column(no_wrap=True, overflow="crop")
        self.display = progress.Progress(
            progress.SpinnerColumn("line"),
            progress.BarColumn(bar_width=16),
            progress.TimeElapsedColumn(),
            progress.TextColumn("{task.description}", markup=False, table_column=cropped),
            console=Console(stderr=True),
            transient=True,
            # Drawing takes a processor from the measurement if this machine is one of the hosts.
            refresh_per_second=2,
        )
        self._task = self.display.add_task("", total=None)

    def expect(self, steps: int) -> None:
        self.display.update(self._task, total=steps)

    def done(self, outcome: str) -> None:
        self.display.advance(self._task)

    def _show(self, activity: str) -> None:
        super()._show(activity)
        self.display.update(self._task, description=printable(activity))
