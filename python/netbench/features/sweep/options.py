from dataclasses import dataclass

from ...errors import UsageError
from ...model.catalogue import TRANSPORTS
from ...options import values
from ...options.fields import Group, option
from ...options.shared import SeriesOptions, nccl_option, rate_option


@dataclass(frozen=True, kw_only=True)
class SweepOptions(SeriesOptions):
    rate: float | None = rate_option()
    time: float = option(
        0.05,
        Group.SERIES,
        values.seconds(1e-3, 600, "50ms"),
        "How long to measure each message size. Default: 50ms.",
    )
    nccl: str | None = nccl_option()

    def check(self) -> None:
        """Rejects an option that no series could use, instead of skipping every series later."""
        self._check_rdma_patterns()
        self._check_library_options()
        self._check_patterns()
        super().check()

    def _check_rdma_patterns(self) -> None:
        rdma_only = [pattern.name for pattern in self.pattern if pattern.fetches]
        if rdma_only and not any(transport.verbs for transport in self.transports):
            raise UsageError(
                f"--pattern {rdma_only[0]}: only RDMA has it. Add rdma to --transport."
            )

    def _check_library_options(self) -> None:
        transports = self.transports
        if self.device == "cpu" and any(transport.copies_gpus for transport in transports):
            raise UsageError("--device cpu: the cuda transport copies to and from GPUs.")
        if self.cuda_graph:
            transports = [transport for transport in transports if transport.cuda_graphs]
            if not transports or self.device == "cpu":
                names = ", ".join(name for name, row in TRANSPORTS.items() if row.cuda_graphs)
                raise UsageError(
                    f"--cuda-graph: it needs --transport {names}, with buffers on the GPU."
                )
        if not self.in_place:
            return
        patterns = dict.fromkeys(pattern for row in transports for pattern in row.in_place)
        if not patterns:
            raise UsageError("--in-place: only MPI, NCCL and torch can. Name one with --transport.")
        if patterns.keys().isdisjoint(self.pattern):
            names = ", ".join(pattern.name for pattern in patterns)
            raise UsageError(f"--in-place: with these transports, --pattern needs one of {names}.")

    def _check_patterns(self) -> None:
        for transport in self.transport:
            if not any(map(transport.can_run, self.pattern)):
                names = ", ".join(pattern.name for pattern in transport.patterns)
                raise UsageError(f"--pattern: {transport.name} can run only {names}.")
        if self.rate and not any(pattern.streaming for pattern in self.pattern):
            raise UsageError("--rate: only a stream can be paced. Add stream to --pattern.")
