"""What was seen while a link was loaded. Verdicts and findings are worked out from this alone."""

from msgspec import Struct


class TcpStats(Struct, kw_only=True):
    """A sender's TCP_INFO, added up over its connections."""

    mss: int | None = None
    min_rtt_seconds: float | None = None
    segments_sent: int | None = None
    segments_retransmitted: int | None = None
    busy_seconds: float | None = None
    receive_window_limited_seconds: float | None = None
    send_buffer_limited_seconds: float | None = None


class EndLoad(Struct, kw_only=True):
    """One host during a trial. The shares are of the trial's time."""

    #: The share for which the busiest measuring thread ran, or waited for a processor.
    thread_share: float | None = None
    #: The share that the busiest processor spent on interrupts, soft ones included.
    interrupt_share: float | None = None
    #: The largest share of a processor that a hypervisor took away.
    stolen_share: float | None = None
    #: Everything that the interface moved in the trial's direction, whoever sent it.
    interface_bits_per_s: float | None = None
    #: How far each of the interface's fault counters rose.
    counters: dict[str, int] = {}


class Trial(Struct, kw_only=True):
    """A stretch of steady traffic in one direction."""

    streams: int
    seconds: float
    bits_per_s: float
    #: Whether the other direction was loaded at the same time.
    both_ways: bool = False
    tcp: TcpStats
    sender: EndLoad
    receiver: EndLoad
    #: Whether both interfaces' counters saw the bytes; null where there are no counters.
    path_confirmed: bool | None = None


class Fault(Struct, frozen=True):
    """Why something could not be measured."""

    kind: str
    host: str | None
    message: str
