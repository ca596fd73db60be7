from collections.abc import Callable


class Progress:
    """Hears what a run is doing. This one says nothing; the command line's shows it."""

    def expect(self, steps: int) -> None:
        """The run has this many steps."""

    def doing(self, text: str) -> None:
        """What is going on now, which may change many times a second."""

    def done(self, text: str) -> None:
        """A step has ended, with this outcome."""

    def within(self, step: str) -> Callable[[str], None]:
        """Begins a step, and returns what its details are told to."""
        self.doing(step)
        return lambda detail: self.doing(f"{step}: {detail}")
