"""Fills in a signature's text and commands, with real host and interface names where known."""

import shlex
from collections import defaultdict
from collections.abc import Sequence

from msgspec.structs import replace

from ...checks import labels, shell_syntax
from ...checks.findings.entry import Diagnosis
from ...checks.findings.fixes import Fix, Scope, command, in_job
from ...checks.findings.placement import placed
from ...model.run import Command, Finding, Run, Severity
from .events import Event, Log
from .locations import Locator, Process, bare_address
from .signatures.signature import ALL_HOSTS, BLAMED_HOST, DOCTOR, Blame, Signature

MAX_QUOTES = 3
PLACEHOLDER_HOSTS = "A,B"


class FindingWriter:
    def __init__(self, log: Log, run: Run) -> None:
        self._log, self._run = log, run
        self.locator = Locator(log, run)

    def finding(
        self,
        signature: Signature,
        events: Sequence[Event],
        severity: Severity = "error",
        process: Process | None = None,
        remark: str = "",
    ) -> Finding:
        """Returns a finding about the first of the events. The others are only quoted."""
        facts, process = events[0].facts, process or self.locator.process(events[0])
        address = bare_address(facts.get("peer", ""))
        peer_host, peer = self._describe_peer(address, process.host)
        blames_peer = signature.blames is Blame.PEER
        host = {Blame.PROCESS: process.host, Blame.PEER: peer_host}.get(signature.blames)
        interface_fix = Fix("")
        if "{set_interface}" in signature.fix:
            interface_fix = self._interface_fix(signature.interface_variables)
        launch_fix = self._launch_fix() if signature.suggests_launch_command else Fix("")
        templates = [*interface_fix.commands, *signature.commands]
        commands = [*(self._with_hosts(step, host) for step in templates), *launch_fix.commands]
        versions = [facts[name] for name in ("version", "other_version") if name in facts]
        fields = defaultdict(
            str,
            facts,
            process=str(process),
            host=host or ("the peer's host" if blames_peer else "one of the hosts"),
            peer=peer or signature.unknown_peer,
            port_name=f"port {facts['port']}" if "port" in facts else "the job's port",
            on_port=f" on port {facts['port']}" if "port" in facts else "",
            versions=f" ({' and '.join(versions)})" if versions else "",
            set_interface=interface_fix.text,
        )
        evidence = signature.evidence.format_map(fields)
        if signature.evidence.startswith("{process}"):
            evidence = evidence[0].upper() + evidence[1:]
        sentences = [
            evidence,
            self._current_state(address) if blames_peer else "",
            "This is not a network problem." if signature.rules_out_network else "",
            remark,
        ]
        advice = [signature.fix.format_map(fields), launch_fix.text]
        if any(PLACEHOLDER_HOSTS in step.argv for step in commands):
            advice.append(f"Replace {PLACEHOLDER_HOSTS} with your hostnames.")
        diagnosis = Diagnosis(
            severity=severity,
            certainty=signature.certainty,
            host=host,
            evidence=" ".join(filter(None, sentences)),
            fix=" ".join(filter(None, advice)),
            commands=commands,
            quotes=self._quotes(events),
        )
        return placed(self._run, signature.entry.finding(diagnosis), signature.entry.scope)

    def _describe_peer(self, address: str, client: str | None) -> tuple[str | None, str]:
        """Returns the host that has the address, if known, and a description of the peer."""
        if not address:
            return None, ""
        owners = self.locator.interfaces_with(address, client)
        if len(owners) == 1:
            return owners[0].host, f"{address} ({owners[0].interface} on {owners[0].host})"
        if owners:
            return None, f"{address} ({owners[0].interface} on several hosts)"
        name = self.locator.host_name(address)
        return name, name

    def _current_state(self, address: str) -> str:
        """Returns a sentence on whether the live hosts have the address and can connect to it."""
        if self.locator.is_unassigned(address):
            names = labels.host_list([host.name for host in self._run.hosts])
            return f"None of the hosts ({names}) has that address now."
        return {
            True: "netbench can connect to that address over TCP now.",
            False: "netbench cannot connect to that address now either.",
            None: "",
        }[self.locator.is_reachable(address)]

    def _with_hosts(self, template: Command, blamed_host: str | None) -> Command:
        """Returns the command with its `ALL_HOSTS` and `BLAMED_HOST` placeholders replaced."""
        names = [host.name for host in self._run.hosts]
        hosts = ",".join(names) if len(names) > 1 else PLACEHOLDER_HOSTS
        argv = (hosts if argument == ALL_HOSTS else argument for argument in template.argv)
        host = blamed_host if template.host == BLAMED_HOST else template.host
        return replace(template, host=host, argv=tuple(argv))

    def _interface_fix(self, variables: Sequence[str]) -> Fix:
        """Returns the fix that sets a library's interface variables on each host."""
        settings = self._run.settings
        exports = [
            in_job(
                command(
                    host, *shell_syntax.for_job(host).export_argv(name, settings[host.name][name])
                ),
                Scope.SHELL,
            )
            for host in self._run.hosts
            if set(variables) <= settings.get(host.name, {}).keys()
            for name in variables
        ]
        advice = f"On each host, set {' and '.join(variables)} to the interface between the hosts"
        if exports:
            return Fix(f"{advice} before launching.", exports)
        return Fix(f"{advice} (netbench doctor finds it).", [DOCTOR])

    def _launch_fix(self) -> Fix:
        """Returns the run's recommended launch commands for the launcher seen in the log."""
        # mpirun can start torchrun, but never the other way round.
        used = {event.signature.launcher for event in self._log.events}
        launcher = next((name for name in ("torchrun", "mpirun") if name in used), "")
        commands = []
        for host, line in self._run.launch.get(launcher, {}).items():
            argv = [*shlex.split(line), "PROGRAM"]
            if (where := self._run.host(host)).container:
                argv = [where.shell or "sh", "-c", f"{line} PROGRAM"]
            # Only a shell accepts NAME=VALUE in front of a program.
            commands.append(command(host, *(["env"] if "=" in argv[0] else []), *argv))
        advice = f"The {launcher} command uses the working link; replace PROGRAM with your program."
        return Fix(advice if commands else "", commands)

    def _quotes(self, events: Sequence[Event]) -> tuple[str, ...]:
        """Returns the events' first few lines, numbered and in file order."""
        lines = {
            (event.file, number): text
            for event in events
            for number, text in sorted(event.quotes.items())
        }
        # Libraries and ranks repeat their messages, so only the first copy of a text is kept.
        first_copies = {text: place for place, text in reversed(list(lines.items())[:MAX_QUOTES])}
        quotes = [(file.name, number, text) for text, (file, number) in first_copies.items()]
        has_several_files = len(self._log.files) > 1
        return tuple(
            f"{number} of {name}: {text}" if has_several_files else f"{number}: {text}"
            for name, number, text in sorted(quotes, key=lambda quote: quote[:2])
        )
