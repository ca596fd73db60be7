"""iperf3's JSON. It has no message size, so each direction becomes a link and not a series."""

from collections.abc import Iterator
from typing import Any

import msgspec

from ..model.evidence import EndLoad, Trial
from ..model.run import Link
from .source import REPEATS, Document, Hints, Source


class _Connection(msgspec.Struct):
    local_host: str
    remote_host: str


class _Test(msgspec.Struct):
    protocol: str
    num_streams: int
    reverse: int = 0


class _Start(msgspec.Struct):
    connected: list[_Connection]
    test_start: _Test
    tcp_mss_default: int | None = None
    #: Only the server's file has this.
    accepted_connection: Any = None


class _Sum(msgspec.Struct):
    seconds: Any
    bits_per_second: Any


def read(source: Source, hints: Hints) -> Iterator[Link]:
    previous = None
    for document in _runs(source):
        # Some versions print the whole document twice.
        if document.content != previous:
            yield from _links(source, document, hints)
        previous = document.content


def _runs(source: Source) -> Iterator[Document]:
    """--json-stream has a line for each event, and these are put together again."""
    begun: Document | None = None
    for line, content in source.documents(r'"iperf \d|"connected"|"intervals"'):
        event = content.get("event")
        if "start" in content and "intervals" in content:
            yield Document(line, content)
        elif event == "start":
            if begun:
                yield begun
            begun = Document(line, {"start": content.get("data")})
        elif begun and event in ("end", "error"):
            begun.content[event] = content.get("data")
    if begun:
        yield begun


def _links(source: Source, document: Document, hints: Hints) -> Iterator[Link]:
    line, content = document
    end = content.get("end")
    # An interrupted run can have a whole end, with a rate of 0.
    if "error" in content:
        raise source.error(line, f"iperf3 failed: {str(content['error'])[:200]}")
    if not end or not isinstance(end, dict):
        raise source.error(line, "iperf3 wrote no result, so the run did not finish")
    start = source.typed(line, content.get("start"), _Start)
    if start.test_start.protocol != "TCP" or not start.connected:
        why = "since a UDP test sends at the rate that it is told to"
        raise source.error(line, f"only a TCP test can be imported, {why}")
    first = start.connected[0]
    is_server = bool(start.accepted_connection)
    addresses = [first.local_host, first.remote_host]
    if is_server:
        addresses.reverse()
    ends = list(hints.hosts) if len(hints.hosts) == 2 else addresses
    # From 3.7 to 3.10, --bidir gave the second direction under the same key.
    second = end.get(REPEATS, {}).get("sum_received", [])[:1]
    if "sum_received_bidir_reverse" in end:
        second = [end["sum_received_bidir_reverse"]]
    details = {"library": "iperf3"}
    if second:
        details["definition"] = "both directions were loaded at once"
    streams, usage = max(1, start.test_start.num_streams), end.get("cpu_utilization_percent")
    own, other = (_load(usage, key, streams) for key in ("host_total", "remote_total"))
    directions = [False, True] if second else [bool(start.test_start.reverse)]
    for is_reversed, totals in zip(directions, [end.get("sum_received"), *second], strict=True):
        received = source.typed(line, totals, _Sum)
        if is_server and received.bits_per_second == 0:
            raise source.error(
                line, "the sender's side has no figure for what arrived. Import the client's file"
            )
        rate = source.positive(line, received.bits_per_second, "the receiver's rate")
        seconds = source.positive(line, received.seconds, "the duration")
        trial = Trial(streams=streams, seconds=seconds, bits_per_s=rate)
        trial.tcp.mss = start.tcp_mss_default
        trial.sender, trial.receiver = (own, other) if is_server == is_reversed else (other, own)
        sender, receiver = ends[::-1] if is_reversed else ends
        yield Link(
            sender=sender,
            receiver=receiver,
            interfaces={},
            addresses=dict(zip(ends, addresses, strict=True)),
            streams=streams,
            bits_per_s=rate,
            details=details,
            trials=[trial],
        )


def _load(usage: Any, key: str, streams: int) -> EndLoad:
    """A percentage of one core. It is a thread's share only if there is one stream."""
    percent = usage.get(key) if isinstance(usage, dict) else None
    is_known = isinstance(percent, int | float) and percent >= 0 and streams == 1
    return EndLoad(thread_share=min(1.0, percent / 100) if percent and is_known else None)
