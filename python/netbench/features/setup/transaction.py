"""Changes several hosts as root, so that either all keep their changes or none does.

Each host holds its own rollback, and runs it unasked if it loses the controller before the commit.
"""

import contextlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence

from ...checks import labels
from ...checks.verdict import INTERRUPTED
from ...cluster.cluster import Cluster
from ...cluster.replies import gather, gather_outcomes
from ...errors import NetbenchError
from ...grouping import grouped
from ...model.evidence import Fault
from ...protocol.messages.setup import SetupRequests, Step
from ...protocol.roles import SETUP
from ...protocol.wire import HEARTBEAT_TIMEOUT_SECONDS

#: Asks the user for the sudo password of these hosts. It returns None if there is no terminal.
AskPassword = Callable[[Sequence[str], bool], str | None]
MAX_PASSWORD_ATTEMPTS = 3
CHANGE_TIMEOUT_SECONDS = 300


class Transaction:
    def __init__(self, cluster: Cluster, ask_password: AskPassword) -> None:
        self._agents, self._ask_password = cluster.agents, ask_password
        self._as_root: list[str] = []
        self._changed: dict[str, None] = {}

    @classmethod
    @contextlib.contextmanager
    def start(cls, cluster: Cluster, ask_password: AskPassword) -> Iterator["Transaction"]:
        """Commits at the end of the block. After an error, it rolls back and says how that went."""
        transaction = cls(cluster, ask_password)
        try:
            yield transaction
            transaction._commit()
        except (NetbenchError, KeyboardInterrupt) as error:
            is_error = isinstance(error, NetbenchError)
            cause = str(error).rstrip(".") if is_error else "Interrupted"
            failure = NetbenchError(f"{cause}. {transaction._roll_back()}")
            failure.exit_status = getattr(error, "exit_status", INTERRUPTED)
            raise failure from None

    def become_root(self, hosts: Iterable[str]) -> None:
        """Starts sudo on the hosts. One password is tried on all, and then each is asked for."""
        if refused := self._try_sudo([host for host in hosts if host not in self._as_root], None):
            refused = self._try_sudo(refused, self._password(refused, is_retry=False))
        for host in refused:
            for _ in range(MAX_PASSWORD_ATTEMPTS - 1):
                if not self._try_sudo([host], self._password([host], is_retry=True)):
                    break
            else:
                raise NetbenchError(f"sudo on {host} did not accept the password.")

    def _password(self, hosts: Sequence[str], is_retry: bool) -> str:
        if (password := self._ask_password(hosts, is_retry)) is None:
            raise NetbenchError(
                f"sudo on {labels.all_host_names(hosts)} needs a password, and there is no "
                "terminal to ask for it on. Run this in a terminal, or allow sudo without one."
            )
        return password

    def _try_sudo(self, hosts: Sequence[str], password: str | None) -> list[str]:
        """Returns the hosts that need a password, or another one."""
        replies = (
            self._agents[host].call(SETUP, SetupRequests.become_root, password) for host in hosts
        )
        results = dict(zip(hosts, gather(replies, "starting sudo"), strict=True))
        self._as_root += [host for host, result in results.items() if result["granted"]]
        for host, result in results.items():
            if not (result["granted"] or result["needs_password"]):
                raise NetbenchError(f"Cannot become root on {host}: {result['message']}")
        return [host for host, result in results.items() if not result["granted"]]

    def change(self, changes: Iterable[tuple[str, Sequence[Step], Sequence[Step]]]) -> None:
        """Runs each (host, steps, rollback). The hosts work at the same time."""
        by_host = grouped((host, (list(steps), list(back))) for host, steps, back in changes)
        self._changed |= dict.fromkeys(by_host)
        # One change at a time on each host, so that none begins after another has failed.
        for turn in range(max(map(len, by_host.values()), default=0)):
            due = {host: queue[turn] for host, queue in by_host.items() if queue[turn:]}
            self._run(due)

    def _run(self, changes: Mapping[str, tuple[list[Step], list[Step]]]) -> None:
        replies = (
            self._agents[host].call(SETUP, SetupRequests.change, steps, rollback)
            for host, (steps, rollback) in changes.items()
        )
        failures = gather(replies, "changing its settings", CHANGE_TIMEOUT_SECONDS)
        for host, failure in zip(changes, failures, strict=True):
            if failure:
                raise NetbenchError(f"On {host}, {failure}")

    def _commit(self) -> None:
        replies = (self._agents[host].call(SETUP, SetupRequests.commit) for host in self._changed)
        gather(replies, "committing its settings")

    def _roll_back(self) -> str:
        """Returns sentences that say what state the hosts are in."""
        if not self._changed:
            return "Nothing was changed."
        replies = (
            self._agents[host].call(SETUP, SetupRequests.roll_back) for host in self._changed
        )
        outcomes = gather_outcomes(replies, "rolling back", CHANGE_TIMEOUT_SECONDS)
        restored, lost, sentences = [], [], []
        for host, outcome in zip(self._changed, outcomes, strict=True):
            if isinstance(outcome, Fault):
                lost.append(host)
            elif outcome:
                sentences.append(f"The rollback on {host} is incomplete: {'; '.join(outcome)}.")
            else:
                restored.append(host)
        if restored:
            sentences.insert(
                0, f"The earlier settings are back on {labels.all_host_names(restored)}."
            )
        if lost:
            sentences.append(
                f"The rollback on {labels.all_host_names(lost)} could not be confirmed. A host "
                f"starts it by itself within {HEARTBEAT_TIMEOUT_SECONDS:.0f} s of losing contact. "
                "If it lost power, remove what is left with --undo."
            )
        return " ".join(sentences)
