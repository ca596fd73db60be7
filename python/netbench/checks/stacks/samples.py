"""Reads a thread's samples: where it is now, since when, and where it spends its time."""

import functools
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from ...model.stacks import Place, RankStacks, Stacks, Thread
from .locations import Location, locate


class Stay(NamedTuple):
    """The location at which a thread was last seen."""

    location: Location
    #: The time of its last sample elsewhere, or None if there is none.
    last_elsewhere: float | None


class Profile:
    """Answers questions about the threads of one `Stacks`. It locates each stack only once."""

    def __init__(self, stacks: Stacks) -> None:
        self.stacks = stacks
        self._locate = functools.cache(
            lambda index, is_running: locate(stacks.stack(index), is_running)
        )

    def location(self, place: Place) -> Location:
        """Returns the location that most of a place's samples had."""
        is_running = None if place.running is None else 2 * place.running > place.samples
        return self._locate(place.stack, is_running)

    def working_thread(self, rank: RankStacks) -> Thread | None:
        """Returns the main thread, unless it only waits while another communicates, as in Ray."""
        places = rank.main.places if rank.main else []
        if any(self.location(place).activity != "idle" for place in places):
            return rank.main
        communicating = (
            thread
            for thread in rank.threads
            if any(self.location(place).may_wait for place in thread.places)
        )
        return next(communicating, rank.main)

    def stay(self, thread: Thread | None) -> Stay | None:
        """Returns where a thread was at the end, or None if it had exited or was not read.

        Movement within a library, as in a polling loop, does not end a stay.
        """
        if not thread or not (current := thread.current_place):
            return None

        def key(place: Place) -> Location:
            # One state for all, since a thread that polls is sometimes running and sometimes not.
            return self._locate(place.stack, None)

        elsewhere = [place.last for place in thread.places if key(place) != key(current)]
        elsewhere += [] if thread.unlisted_last is None else [thread.unlisted_last]
        return Stay(self.location(current), max(elsewhere, default=None))

    def shares(self, *threads: Thread) -> dict[Location, float]:
        """Returns the share of these threads' samples at each location, the largest first.

        They add up to less than 1 if some samples were of rare or quickly changing stacks.
        """
        counts: Counter[Location] = Counter()
        for place in (place for thread in threads for place in thread.places):
            for location, samples in self._split(place):
                counts[location] += samples
        total = sum(thread.samples for thread in threads)
        return {location: count / total for location, count in counts.most_common() if count}

    def _split(self, place: Place) -> Iterator[tuple[Location, int]]:
        if place.running is None:
            yield self.location(place), place.samples
        else:
            yield self._locate(place.stack, True), place.running
            yield self._locate(place.stack, False), place.samples - place.running
