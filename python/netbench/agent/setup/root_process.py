"""Starts `as_root` through sudo, and sends it requests."""

from __future__ import annotations

import contextlib
import inspect
import json
import os
import re
import subprocess
import sys
from typing import Any

from ...protocol.faults import AgentError, FaultKind
from ...protocol.messages.setup import SudoResult
from . import as_root

PROMPT = "netbench-setup-password"


class RootProcess:
    def __init__(self, password: str | None) -> None:
        """Starts the process. `result` says whether sudo allowed it."""
        # -k keeps sudo from remembering the password for other programs.
        sudo = ["sudo", "-n"] if password is None else ["sudo", "-k", "-S", "-p", f"{PROMPT}\n"]
        python = [os.path.realpath(sys.executable), "-I", "-S", "-c", inspect.getsource(as_root)]
        # A session of its own lets it outlive this worker, to roll back.
        self._process = subprocess.Popen(
            [*(sudo if os.geteuid() else ()), *python],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            cwd="/",
            env={**os.environ, "LC_ALL": "C"},
            encoding="utf-8",
            errors="replace",
            start_new_session=True,
        )
        assert self._process.stdin
        assert self._process.stdout
        self._requests, self._replies = self._process.stdin, self._process.stdout
        self.result = self._authenticate(password)

    def _authenticate(self, password: str | None) -> SudoResult:
        printed, prompts = [], 0
        for line in map(str.strip, self._replies):
            # sudo-rs puts words of its own before and after the prompt.
            if line.endswith(as_root.READY):
                return SudoResult(granted=True, needs_password=False, message="")
            if not line.endswith(PROMPT):
                printed.append(line)
                continue
            # The password is sent only when sudo asks, so that it cannot reach anything else.
            prompts += 1
            with contextlib.suppress(BrokenPipeError):
                if prompts == 1:
                    print(password, file=self._requests, flush=True)
                else:
                    self._requests.close()
        self._process.wait()
        # A refusal quotes the command, and with it the whole program.
        message = re.sub(r" -I -S -c .*'", "'", " ".join(printed).strip())
        message = "the password is wrong" if prompts > 1 else message
        # sudo says "a password is required", and sudo-rs "authentication is required".
        needs_password = prompts > 1 or (password is None and "is required" in message)
        return SudoResult(granted=False, needs_password=needs_password, message=message)

    def call(self, operation: str, *arguments: object) -> Any:
        try:
            print(json.dumps([operation, arguments]), file=self._requests, flush=True)
            return json.loads(self._replies.readline())
        except (BrokenPipeError, ValueError):
            raise AgentError(FaultKind.CRASHED, "the process that sudo started has ended") from None
