"""Inspects the shell environment that a job on this host would get."""

from __future__ import annotations

import os
import re
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor

from ..protocol.faults import AgentError, FaultKind
from ..protocol.messages.survey import Shells
from ..protocol.wire import LOGIN_SECONDS, PLAIN_PATH
from .inventory import VARIABLES
from .processes import memory_file

PROGRAMS = ("conda", "torchrun", "mpirun")


def shells() -> Shells:
    """Compares the programs and variables of a plain ssh command with those of a login shell."""
    # A container has no SHELL, and people work in it with `docker exec -it NAME bash`.
    shell = os.environ.get("SHELL") or shutil.which("bash") or "sh"
    # Search with sh, since the login shell may be fish or define conda as a function.
    loop = f'for name in {" ".join(PROGRAMS)}; do echo "@found $name $(command -v $name)"; done'
    search = f"/bin/sh -c '{loop}; env'"
    if shell.endswith("csh"):
        # csh accepts -l only alone, and sets no $prompt under -c. Keep this out of its history.
        commands, stdin_text = [[shell, "-l"]], f"unset savehist\nexec {search}\n"
    else:
        # bash reads .bashrc only with -i, and .profile only with -l.
        commands, stdin_text = [[shell, "-ic", search], [shell, "-lic", search]], ""
    with ThreadPoolExecutor() as pool:
        shell_output = "\n".join(
            pool.map(lambda command: _run_shell(command, stdin_text), commands)
        )
    at_prompt = dict(re.findall(r"@found (\S+) (/.+)", shell_output))
    variables = re.findall(r"^(\w+)=(.*)", shell_output, re.MULTILINE)
    plain_path = os.environ.get(PLAIN_PATH)
    return {
        "programs": {
            name: {"plain": shutil.which(name, path=plain_path), "at_prompt": at_prompt.get(name)}
            for name in PROGRAMS
        },
        "variables": {
            name: value
            for name, value in variables
            if name in VARIABLES and _is_set_by_login(name, value)
        },
    }


def _is_set_by_login(name: str, value: str) -> bool:
    """Returns whether a login shell adds or changes a variable, ignoring changes to paths.

    A start-up file that is read a second time adds its directories to a path again.
    """
    return name not in os.environ or (value != os.environ[name] and not name.endswith("PATH"))


def _run_shell(command: list[str], stdin_text: str) -> str:
    environment = {**os.environ, "PATH": os.environ.get(PLAIN_PATH, os.defpath)}
    # A file, because a background program from a start-up file would hold a pipe open.
    with memory_file() as output:
        try:
            subprocess.run(
                command,
                input=stdin_text.encode(),
                stdout=output,
                stderr=subprocess.DEVNULL,
                env=environment,
                timeout=LOGIN_SECONDS,
            )
        except subprocess.TimeoutExpired:
            raise AgentError(
                FaultKind.TIMEOUT, f"no shell prompt in {LOGIN_SECONDS:.0f} s"
            ) from None
        except OSError:
            return ""
        output.seek(0)
        return output.read(1 << 20).decode(errors="replace")
