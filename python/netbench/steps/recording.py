"""Holds a run while a command fills it in, and saves it."""

import contextlib
import socket
import threading
import time
from collections.abc import Sequence
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Generic

import msgspec

from .. import _core, store
from ..checks.findings.engine import run_rules
from ..checks.findings.entry import Entry
from ..checks.host_differences import Unexplained
from ..errors import NetbenchError, UsageError
from ..model.run import Finding, Run, RunKind
from ..options.fields import Group, options_of
from ..options.shared import HostOptions, RunOptions
from ..store import references, rescue
from ..textfile import storable

if TYPE_CHECKING:
    # With a default, which `typing` has only from Python 3.13, a bare `Recording` is any command's.
    from typing_extensions import TypeVar

    OptionsT_co = TypeVar("OptionsT_co", bound=RunOptions, default=RunOptions, covariant=True)
else:
    from typing import TypeVar

    OptionsT_co = TypeVar("OptionsT_co")


def _unrecorded(options: RunOptions) -> list[str]:
    """Returns the given options that affect the hosts, and whose values are not stored."""
    declared = options_of(type(options)).values() if isinstance(options, HostOptions) else ()
    unrecorded = (each for each in declared if not each.recorded and each.group != Group.FILES)
    return [each.name for each in unrecorded if getattr(options, each.attribute)]


class Recording(Generic[OptionsT_co]):
    """A context manager that runs `rules` and saves the results, however the block ends."""

    def __init__(self, kind: RunKind, options: OptionsT_co, rules: Sequence[Entry] = ()) -> None:
        self.options = options
        self._rules = rules
        self.run = Run(
            kind=kind,
            name=options.name,
            started=datetime.now().astimezone().isoformat(timespec="seconds"),
            version=_core.VERSION,
            options=dict(options.given),
            unrecorded_options=_unrecorded(options),
            pass_mark=options.min,
            rdma_asked_for=any(transport.verbs for transport in options.transport),
        )
        #: Where the run is stored, from the first time that there is something to store.
        self.path: Path | None = None
        #: Findings that do not come from the rules.
        self.observed: list[Finding] = []
        self._start_time = time.monotonic()
        self._save_lock = threading.Lock()
        try:
            if options.out:
                store.check_destination(options.out, options.force)
        except UsageError as error:
            self._finish(error)
            raise

    def __enter__(self) -> "Recording[OptionsT_co]":
        return self

    def __exit__(self, _kind: object, error: BaseException | None, _traceback: object) -> bool:
        self._finish(error)
        return isinstance(error, NetbenchError) and not isinstance(error, UsageError)

    def _finish(self, error: BaseException | None) -> None:
        has_results = self.path or self.run.hosts or self.observed
        was_cancelled = isinstance(error, KeyboardInterrupt) and not has_results
        if (was_cancelled or isinstance(error, UsageError)) and not self._is_repeated():
            return
        if isinstance(error, NetbenchError):
            self.problem(str(error))
        if not isinstance(error, KeyboardInterrupt):
            self.run.status = "failed" if error else "complete"
        try:
            self.run.findings = run_rules(self._rules, self.run, self.observed, self.problem)
        except KeyboardInterrupt:
            # Without its findings, a complete run would look like a pass.
            self.run.status = "interrupted"
            raise
        finally:
            self.save()

    def _is_repeated(self) -> bool:
        """Returns whether this command has run before, so that its failure to start is not a typo.

        Such a failure must be stored, or `latest` would keep giving the earlier run's verdict.
        """
        out = self.options.out
        return bool(out and store.is_folder(out) and references.was_run_before(self.run, Path(out)))

    def unexplained(self) -> list[Unexplained]:
        """Returns the faults that the rules cannot explain from what is recorded so far."""
        faults: list[Unexplained] = []
        run_rules(self._rules, self.run, (), self.problem, faults.append)
        return faults

    def problem(self, text: str) -> None:
        if (text := storable(text)) not in self.run.problems:
            self.run.problems.append(text)

    def save(self) -> None:
        """Writes the run to its file. If that fails, as on a full disk, saves it elsewhere."""
        with self._save_lock:
            self.run.seconds = time.monotonic() - self._start_time
            if not self.options.out:
                return
            hosts = [host.name for host in self.options.hosts or self.run.hosts]
            try:
                if not self.path:
                    self.path = store.reserve(self.run, hosts, self.options.out, self.options.force)
                store.replace(self.path, store.encode(self.run))
            except NetbenchError as error:
                # In a results directory, the empty file stays, to show that this run was attempted.
                if not self.run.file_name:
                    store.release(self.path)
                failure = f"{socket.gethostname()}: saving the run failed. {error}"
                self._rescue(failure, store.folder_of(self.options.out), hosts)

    def _rescue(self, failure: str, folder: Path, hosts: list[str]) -> None:
        file_name = self.run.file_name or f"{store.file_stem(self.run, hosts)}.json"
        for spare in rescue.fallback_paths(folder, file_name):
            problem = storable(f"{failure} It is in {spare} instead.")
            copy = msgspec.structs.replace(self.run, problems=[*self.run.problems, problem])
            with contextlib.suppress(NetbenchError):
                store.replace(spare, store.encode(copy))
                self.path = spare
                self.problem(problem)
                return
        self.problem(failure)
