"""Looks for a job's libraries outside the agent's own Python: in environments and containers."""

from __future__ import annotations

import sys
import threading
import time
from collections.abc import Callable, Iterable

from ...protocol.messages.libraries import SEARCH_SECONDS, Location, SearchResult
from . import containers, environments

# Listing directories takes a fraction of this, unless they are on a slow network file system.
ENVIRONMENT_SECONDS = 4.0


def search(with_containers: bool) -> SearchResult:
    """Returns what is found within `SEARCH_SECONDS`, and the searches that did not finish."""
    searches = environments.searches()
    seconds = dict.fromkeys(searches, ENVIRONMENT_SECONDS)
    if with_containers and sys.platform == "linux":
        searches.update(containers.searches())
    seconds = {what: seconds.get(what, SEARCH_SECONDS) for what in searches}
    found: dict[str, list[Location]] = {what: [] for what in searches}
    unfinished = {what: f"the search took over {seconds[what]:.0f} s" for what in searches}

    def collect(what: str, find: Callable[[], Iterable[Location]]) -> None:
        try:
            for location in find():
                found[what].append(location)
        except OSError as error:
            unfinished[what] = error.strerror or str(error)
        except Exception as error:
            unfinished[what] = repr(error)
        else:
            del unfinished[what]

    # A read from a dead NFS server cannot be interrupted, so its thread is abandoned.
    threads = {
        what: threading.Thread(target=collect, args=(what, find), daemon=True)
        for what, find in searches.items()
    }
    start = time.monotonic()
    for thread in threads.values():
        thread.start()
    for what, thread in threads.items():
        thread.join(max(start + seconds[what] - time.monotonic(), 0))
    # A later search knows more about a place, as that of running processes does.
    distinct = {
        (location["kind"], location["name"] or id(location)): location
        for locations in found.values()
        for location in list(locations)
    }
    return {"locations": list(distinct.values()), "unfinished": dict(unfinished)}
