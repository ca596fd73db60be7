"""Rules for the non-interactive shell that runs an ssh command."""

import posixpath
from collections.abc import Iterator, Sequence

from ...model.index import IndexedRun
from ...model.inventory import Host
from .. import shell_syntax
from .entry import Diagnosis, Stage, error, finding, warning
from .fixes import Fix, command

# Each script adds the line in $1 to the start-up file that the shell reads for an ssh command.
APPEND_TO_ZSHENV = r'printf "%s\n" "$1" >> ~/.zshenv'
PREPEND = r'printf "%s\n" "$1" "$(cat {file})" > {file}'
PREPEND_TO_BASHRC = PREPEND.format(file="~/.bashrc")
PREPEND_TO_CSHRC = "test -f ~/.tcshrc && f=~/.tcshrc || f=~/.cshrc; " + PREPEND.format(file='"$f"')


@finding(
    "not-on-path",
    fix="Set `PATH` in the start-up file of bash, zsh, tcsh or fish",
    stage=Stage.JOB_ENVIRONMENT,
    rank=5,
)
def not_on_path(run: IndexedRun) -> Iterator[Diagnosis]:
    """conda, torchrun or mpirun is on `PATH` in an interactive shell, but not for a command run
    over ssh.
    """
    # No ssh command runs in a container, and its launch lines give each program's path.
    for host in (host for host in run.hosts if not host.container):
        hidden = {
            name: program.at_prompt
            for name, program in host.programs.items()
            if program.at_prompt and not program.plain
        }
        if hidden:
            directories = list(dict.fromkeys(map(posixpath.dirname, hidden.values())))
            fix = _add_to_path(host, directories)
            yield warning(
                evidence=f"On {host.name}, an interactive shell finds {', '.join(hidden)} (in "
                f"{':'.join(directories)}), but a command run over ssh does not. That is how "
                "mpirun and most launch scripts start programs.",
                fix=fix.text,
                commands=fix.commands,
            ).at(host)


@finding("mpirun-needs-sh", fix="Change the login shell", stage=Stage.JOB_ENVIRONMENT, rank=6)
def mpirun_needs_sh(run: IndexedRun) -> Iterator[Diagnosis]:
    """A host's login shell is fish, which cannot parse the sh commands that Open MPI's `mpirun`
    sends it.
    """
    mpi = run.hosts[0].job_mpi if run.launch else None
    for host in run.hosts[1:] if mpi and mpi.is_open_mpi else []:
        if shell_syntax.of(host.shell) is shell_syntax.FISH and not host.container:
            yield Diagnosis(
                severity="warning" if host.mpi else "note",
                evidence=f"The login shell on {host.name} is fish, which cannot parse the commands "
                "that Open MPI's mpirun sends. The job then hangs, even with a launch line.",
                fix="Make bash the login shell, and start fish from your terminal.",
                commands=[command(host, "chsh", "-s", "/bin/bash")],
            ).at(host)


@finding("mlx-needs-bash", fix="Change the login shell", stage=Stage.JOB_ENVIRONMENT, rank=6)
def mlx_needs_bash(run: IndexedRun) -> Iterator[Diagnosis]:
    """A host's login shell cannot parse the bash script that `mlx.launch` sends it. It is checked
    with `--for mlx`.
    """
    for host in run.hosts[1:] if "mlx" in run.launch else []:
        shell = posixpath.basename(host.shell)
        is_foreign = shell == "dash" or shell_syntax.of(host.shell) is not shell_syntax.SH
        if is_foreign and not host.container:
            yield error(
                evidence=f"The login shell on {host.name} is {shell}, which cannot parse the bash "
                "script that mlx.launch sends. The rank on that host would not start.",
                fix=f"Make bash the login shell, and start {shell} from your terminal.",
                commands=[command(host, "chsh", "-s", "/bin/bash")],
            ).at(host)


def _add_to_path(host: Host, directories: Sequence[str]) -> Fix:
    syntax = shell_syntax.of(host.shell)
    if syntax is shell_syntax.FISH:
        return Fix("", [command(host, "set", "-Up", "fish_user_paths", *directories)])
    advice = "Set PATH at the top of the start-up file, above any test for an interactive shell."
    script = PREPEND_TO_CSHRC if syntax is shell_syntax.CSH else PREPEND_TO_BASHRC
    if host.shell.endswith("zsh"):
        advice, script = "Set PATH in ~/.zshenv, which every zsh reads.", APPEND_TO_ZSHENV
    line = syntax.export("PATH", ":".join(directories)) + ':"$PATH"'
    return Fix(advice, [command(host, "sh", "-c", script, "sh", line)])
