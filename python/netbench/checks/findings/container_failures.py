"""The reasons why an agent did not start in a container, with their fixes.

They are read from the engine's output, and from the facts that `cluster.engines` reports.
"""

import re
from collections.abc import Mapping, Sequence

from ...errors import nearest_choice
from ...model.run import Command
from ...model.targets import ENGINES, Unreached
from ...protocol.faults import FaultKind
from ..container_names import selects
from .fixes import command, shell, sudo
from .launch_failures import (
    DID_NOT_START,
    ENGINE_HOST,
    SSH_FAILURES,
    START_FAILURES,
    TARGET,
    LaunchFailure,
    first_match,
)

MAX_LISTED = 12
DENIED = r"permission denied while trying to connect to the [Dd]ocker"
NO_DAEMON = r"Cannot connect to the Docker daemon|failed to connect to the docker API"
NO_PROGRAM = r'executable file|exec: "'
MUSL = r"ld-linux|ld-musl|Error relocating|Error loading shared library"
NEEDS_TOOLKIT = "Install the NVIDIA Container Toolkit on {name}, if it is missing, and then"

# Keyed by a pattern in the output of Docker or Podman, however it was started.
ENGINE_FAILURES = {
    DENIED: LaunchFailure(
        "your user may not use Docker's socket ({last_line})",
        "Join the docker group, which gives root privileges, and log in again. With --container "
        "or --image, you can instead add --sudo.",
        (shell(ENGINE_HOST, 'usermod -aG docker "$SUDO_USER"', root=True),),
    ),
    NO_DAEMON: LaunchFailure(
        "Docker's daemon is not running ({last_line})",
        "Start Docker.",
        (sudo(ENGINE_HOST, "systemctl", "start", "docker"),),
    ),
    r"could not select device driver|nvidia-container-runtime-hook|no known GPU vendor": (
        LaunchFailure(
            "it has an NVIDIA GPU, which Docker cannot give to a container ({last_line})",
            f"{NEEDS_TOOLKIT} restart Docker. That stops its running containers.",
            (
                sudo(ENGINE_HOST, "nvidia-ctk", "runtime", "configure", "--runtime=docker"),
                sudo(ENGINE_HOST, "systemctl", "restart", "docker"),
            ),
        )
    ),
    r"unresolvable CDI devices": LaunchFailure(
        "it has an NVIDIA GPU, which Podman cannot give to a container ({last_line})",
        f"{NEEDS_TOOLKIT} describe the GPUs to Podman.",
        (sudo(ENGINE_HOST, "nvidia-ctk", "cdi", "generate", "--output=/etc/cdi/nvidia.yaml"),),
    ),
    r"nvidia-container-cli": LaunchFailure(
        "the NVIDIA Container Toolkit cannot give its GPU to the container ({last_line})",
        "Check that the NVIDIA driver works, and that it supports the image's version of CUDA.",
        (command(ENGINE_HOST, "nvidia-smi"),),
    ),
    r"[Ee]xec format error": LaunchFailure(
        "the image was built for another CPU architecture ({last_line})",
        "Use an image for the host's architecture. A DGX Spark needs arm64.",
    ),
}

# Keyed by a pattern in the output of a --launcher that runs Docker or kubectl.
LAUNCHER_FAILURES = {
    r"No such container|pods? \S+ not found": LaunchFailure(
        DID_NOT_START,
        "Use a name that docker ps or kubectl get pods lists. If the pod is in another namespace, "
        "add -n to --launcher.",
    ),
    r"Container \S+ is (not running|paused|restarting)|does not have a host assigned": (
        LaunchFailure(
            DID_NOT_START,
            "Start {name}, and wait until docker ps or kubectl get pods shows it running.",
        )
    ),
    r'"sh": executable file not found': LaunchFailure(
        DID_NOT_START, "Use an image that has sh and Python 3.9 or later."
    ),
    r"The connection to the server|Unable to connect to the server|must be logged in": (
        LaunchFailure(
            DID_NOT_START, "Get kubectl to work first.", (command(None, "kubectl", "get", "pods"),)
        )
    ),
}


def engine_output(host: Unreached) -> str:
    """Returns the errors of the engine that was used, or else of those that could not be asked."""
    if "engine" not in host.facts:
        errors = "\n".join(_by_engine(host, "error").values())
        return re.sub(r': Get "?http.*', "", errors)
    return re.sub(r"\s*(Run|See) 'docker \w+ --help'.*", "", host.output)


def names_in(host: Unreached, text: str) -> list[str]:
    """Returns the host's containers and images that a text about it may name."""
    listed = [*_by_engine(host, "answered").values(), host.facts.get("name", "")]
    listed.append(host.facts.get("roots_containers", ""))
    if host.kind == FaultKind.SEVERAL_CONTAINERS:
        listed.append(host.detail)
    # The words are /NAME=STATE for a container, or an image's name.
    words = (word.partition("=")[0].lstrip("/") for word in " ".join(listed).split())
    return [name for word in words if (name := word.removeprefix("localhost/")) in text]


def classify(host: Unreached, printed: str) -> LaunchFailure:
    """Returns why `--container` or `--image` failed. `printed` is the host's `engine_output`."""
    if host.kind == FaultKind.SEVERAL_CONTAINERS:
        names = sorted(host.detail.split())
        return _failure(
            f"'{host.container}' matches {len(names)} running containers on it: {_listed(names)}",
            "Give --container a name, glob or list of names that matches only one on each host.",
        )
    if host.kind == FaultKind.WRONG_ARCHITECTURE:
        own = "arm64" if host.detail == "amd64" else "amd64"
        return _failure(
            f"its image {host.image} is for {host.detail} CPUs, and the host is {own}",
            f"Pull the image for {own}. If there is none, use another image.",
            _engine(host, host.facts["engine"], "pull", f"--platform=linux/{own}", str(host.image)),
        )
    if "engine" in host.facts:
        return _why_not_started(host, printed)
    if host.kind == FaultKind.LOST:
        return _lost_connection(host)
    return _why_not_found(host, printed)


def _why_not_found(host: Unreached, printed: str) -> LaunchFailure:
    answers, errors = _by_engine(host, "answered"), _by_engine(host, "error")
    hung = [engine for engine in _by_engine(host, "hung") if engine not in answers | errors]
    if host.container and (elsewhere := _not_running(host, answers) or _belongs_to_root(host)):
        return elsewhere
    # An engine that could not be asked may have it, unless that engine is not running at all.
    if re.search(DENIED, printed):
        return ENGINE_FAILURES[DENIED]
    if hung:
        return _failure(
            f"{hung[0].title()} does not answer on it",
            "Check whether it is busy or hung. Restarting it stops its containers.",
            _engine(host, hung[0], "ps"),
        )
    if errors and not answers:
        engine = list(errors)[-1]
        return first_match(ENGINE_FAILURES, errors[engine]) or _failure(
            f"{engine.title()} does not work on it ({errors[engine]})",
            f"Get {engine.title()} to work first.",
            _engine(host, engine, "ps"),
        )
    if not answers:
        return _failure(
            "neither Docker nor Podman is installed on it",
            f"Install one, or leave out {'--image' if host.image else '--container'} to test the "
            "host itself.",
        )
    failure = _no_image(host, answers) if host.image else _no_container(host, answers)
    for engine, error in errors.items():
        other = f". {engine.title()} is installed too, but"
        if re.search(NO_DAEMON, error):
            note = _failure(f"{other} is not running", " If you use Docker, start its daemon.")
        else:
            note = _failure(f"{other} does not work ({error})", "")
        failure = failure._replace(
            meaning=failure.meaning + note.meaning, fix=failure.fix + note.fix
        )
    return failure


def _not_running(host: Unreached, answers: Mapping[str, str]) -> LaunchFailure | None:
    for engine, answer in answers.items():
        states = _states(answer)
        # Of several that match a glob, the engine lists the newest first.
        for name in (name for name in states if selects(str(host.container), name)):
            container = f"its {engine.title()} container {name}"
            if states[name] == "paused":
                unpause = _engine(host, engine, "unpause", name)
                return _failure(f"{container} is paused", "Resume it.", unpause)
            if states[name] == "restarting":
                logs = _engine(host, engine, "logs", "--tail=20", name)
                return _failure(f"{container} keeps restarting", "Read why it exits.", logs)
            return _failure(
                f"{container} is not running (its state is {states[name]}). {_listing(answers)}",
                "Start it. To test its image in a temporary container instead, use --image.",
                _engine(host, engine, "start", name),
            )
    return None


def _belongs_to_root(host: Unreached) -> LaunchFailure | None:
    names = host.facts.get("roots_containers", "").split()
    name = next((name for name in names if selects(str(host.container), name)), None)
    if not name:
        return None
    return _failure(
        f"the Podman container {name} belongs to root, and Podman shows a user only their own",
        "Add --sudo, which must not need a password.",
    )


def _no_container(host: Unreached, answers: Mapping[str, str]) -> LaunchFailure:
    wanted, engines = str(host.container), " or ".join(map(str.title, answers))
    running = _running(answers)
    is_glob = bool(re.search(r"[*?\[,]", wanted))
    meaning = f"no {engines} container on it {'matches' if is_glob else 'is named'} '{wanted}'. "
    meaning += _listing(answers)
    if re.fullmatch(r"[0-9a-f]{12,64}", wanted):
        fix = "A container has a different ID on each host, so give its name."
    elif running:
        guess = None if is_glob else nearest_choice(wanted, running)
        fix = f"Did you mean '{guess}'? " if guess else ""
        fix += (
            "If the name differs between the hosts, give a glob such as 'node-*', or all the "
            "names, as in --container head,worker."
        )
    else:
        fix = "Start the container, or use --image to test in a temporary one."
    if roots := host.facts.get("roots_containers", "").split():
        fix += f" With --sudo, root's containers can be used: {_listed(sorted(set(roots)))}."
    elif host.sudo and "podman" in answers:
        fix += " With --sudo, Podman shows only root's containers."
    return _failure(meaning, fix)


def _no_image(host: Unreached, answers: Mapping[str, str]) -> LaunchFailure:
    image, engine = str(host.image), next(iter(answers))
    present = [name for name in " ".join(answers.values()).split() if "<none>" not in name]
    guess = nearest_choice(image, [name.removeprefix("localhost/") for name in present])
    fix = f"Did you mean '{guess}', which it has? Otherwise pull" if guess else "Pull"
    fix += " the image, which netbench never does by itself."
    if engine == "podman" and "roots_containers" in host.facts:
        fix += " If root has pulled it, add --sudo instead."
    engines = " or ".join(map(str.title, answers))
    pull = _engine(host, engine, "pull", image)
    return _failure(f"it has no {engines} image named {image}", fix, pull)


def _why_not_started(host: Unreached, printed: str) -> LaunchFailure:
    """Returns why the agent did not start in a container or an image that exists."""
    engine, name = host.facts["engine"], host.facts["name"]
    kind = "image" if host.image else "container"
    place = f"its {engine.title()} {kind} {host.image or name}"
    last_line = (printed.splitlines() or ["it printed nothing"])[-1].rstrip(".")
    inside = ("run", "--rm", "--entrypoint=") if host.image else ("exec",)
    try_it = _engine(host, engine, *inside, host.image or name, "python3", "-V")
    is_lost = host.kind == FaultKind.LOST
    if is_lost and (known := first_match(ENGINE_FAILURES, printed)):
        return known
    if is_lost and re.search(r'executable file `sh`|exec: "sh"', last_line):
        return _failure(f"{place} has no sh, which --shell-init needs", "Leave out --shell-init.")
    lacks_program = "old_python" in host.facts or re.search(NO_PROGRAM, last_line)
    if host.kind == FaultKind.NO_PYTHON or (is_lost and lacks_program):
        return _no_python(host, place)
    if host.kind == FaultKind.NOT_INSTALLED and re.search(MUSL, host.detail):
        return _failure(
            f"{place} has the musl C library, as Alpine does, and netbench's agent needs glibc",
            "Use an image that is based on Debian, Ubuntu or Red Hat.",
        )
    if host.kind == FaultKind.NOT_INSTALLED:
        return _failure(
            f"in {place}, {host.detail}",
            "Run netbench on one of the hosts, with a build for a C library as old as the image's. "
            "Or install this version of netbench in the image.",
        )
    if host.kind == FaultKind.SHELL_INIT:
        return _failure(
            f"--shell-init failed in {place}: {last_line}",
            "It runs inside the container, so its paths and programs must be the image's.",
        )
    if host.kind == FaultKind.SILENT:
        return _failure(
            f"the agent did not start in {place} ({host.detail})",
            "Check that the container can run a command, and try again.",
            try_it,
        )
    if not is_lost:
        return START_FAILURES.get(host.kind, LaunchFailure("{detail}", "Try again."))
    if first_match(SSH_FAILURES, last_line):
        return _lost_connection(host)
    has_changed = host.container and host.facts.get("state") != host.facts.get("first_state")
    return _failure(
        host.detail if has_changed else f"the agent did not start in {place}: {last_line}",
        "Check that the container can run a command.",
        try_it,
    )


def _lost_connection(host: Unreached) -> LaunchFailure:
    return first_match(SSH_FAILURES, host.output) or LaunchFailure(DID_NOT_START, "Try again.")


def _no_python(host: Unreached, place: str) -> LaunchFailure:
    if old := host.facts.get("old_python"):
        meaning = f"{place} has Python {old}, and netbench needs 3.9 or later"
    elif host.python:
        meaning = f"{place} has no Python at {host.python}"
    else:
        meaning = f"no Python was found in {place}"
    return _failure(
        meaning,
        "If the image has Python 3.9 or later, give its path inside the container with --python. "
        "Otherwise use an image that has one. A Python on the host does not help.",
    )


def _by_engine(host: Unreached, fact: str) -> dict[str, str]:
    keys = {engine: f"{engine}.{fact}" for engine in ENGINES}
    return {engine: host.facts[key] for engine, key in keys.items() if key in host.facts}


def _states(answer: str) -> dict[str, str]:
    """Parses words of the form NAME=STATE. Docker puts a slash before the name."""
    return dict(re.findall(r"([\w.-]+)=(\w+)", answer))


def _running(answers: Mapping[str, str]) -> list[str]:
    states = _states(" ".join(answers.values()))
    return sorted(name for name in states if states[name] == "running")


def _listing(answers: Mapping[str, str]) -> str:
    running = _running(answers)
    return f"These are running: {_listed(running)}" if running else "None is running"


def _listed(names: Sequence[str]) -> str:
    more = len(names) - MAX_LISTED
    return ", ".join(names[:MAX_LISTED]) + (f" and {more} more" if more > 0 else "")


def _engine(host: Unreached, *argv: str) -> Command:
    return command(TARGET, *argv, root=host.sudo)


def _failure(meaning: str, fix: str, *commands: Command) -> LaunchFailure:
    """Returns a failure whose texts are final, and may have braces from another program."""
    meaning, fix = (text.replace("{", "{{").replace("}", "}}") for text in (meaning, fix))
    return LaunchFailure(meaning, fix, commands)
