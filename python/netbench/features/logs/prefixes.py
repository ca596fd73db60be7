"""Parses the rank, host and timestamp that launchers and loggers put in front of a message."""

import re

_HOST = r"(?P<host>[A-Za-z\d][\w.-]{0,252})"
_NUMBER = r"\d{1,7}"
# If several patterns capture the same group, the first one wins.
_ORIGIN_PATTERNS = tuple(
    re.compile(pattern)
    for pattern in (
        rf"\[rank(?P<rank>{_NUMBER})\]",
        # PyTorch's watchdog numbers ranks within their process group.
        rf"\[(?P<group>PG [^][]{{0,100}}?)? ?Rank (?P<group_rank>{_NUMBER})\]",
        rf"\[(?:\d+|[\w.@-]+@\d+),(?P<rank>{_NUMBER})\](?:\[{_HOST}:\d+\])?<std",  # Open MPI
        rf"\[default(?P<local_rank>{_NUMBER})\]",  # torchrun --tee
        rf"\(\w+ (?:rank|TP)=?(?P<rank>{_NUMBER}) pid=",  # vLLM
        rf"\(Worker_TP(?P<rank>{_NUMBER})(?:_EP\d+)? pid=",
        rf":\d\d(?:\.\d+)? TP(?P<rank>{_NUMBER})(?: EP\d+)?\]",  # SGLang
        rf"(?:^|[\]Z] )\s*(?P<task>{_NUMBER}): ",  # srun --label
        rf"^\[(?P<task>{_NUMBER})\] ",  # MPICH's -prepend-rank
        rf"(?<![\w.-])(?!(?:[\d-]+[T_])?\d\d?:){_HOST}:\d+:\d+ \[",  # NCCL (not HH:MM:SS)
        rf"(?<![\w.-]){_HOST}:\d+ NCCL $",  # NCCL's DIAG lines
        rf"\[(?=[A-Za-z]){_HOST}(?<!\.py)(?<!\.cc)(?<!\.h)(?<!\.cpp):\d+ *(?::\w+)*\]",  # MPI, UCX
        rf"\[(?:proxy[:\d]*|mpiexec)@{_HOST}\]",  # MPICH
        rf"slurmstepd-{_HOST}:",
        rf"\d\d:\d\d:\d\d\S* {_HOST} [\w-]+(?:\[\d+\]|(?<= kernel)): ",  # syslog
        rf"pid=\d+, ip={_HOST}[),]",  # Ray
        rf"\[pod/{_HOST}/",  # kubectl logs --prefix
    )
)
_LABEL_AT_START = re.compile(rf"(?:\[?[\d:.,TZ -]{{19,32}}\]? )?{_HOST}: ")
# A program puts its own name in front of a message, but never in front of these.
_RELAYED_OUTPUT = re.compile(
    r'\[rank\d|Traceback \(|  File "|[\w.]+[a-z]Error: |\[\d{4}-\d\d-\d\d|\[[WE]\d* |(?:ba|z)sh: '
)
_NOT_A_HOSTNAME = re.compile(
    r"(?i)\d+|python.*|.*(?:error|exception|warning)|.*\.(?:py|sh)|(?:ba|z|tc|fi|s|pd)?sh|srun|.*_.*"
    r"|s(?:batch|alloc|lurmstepd)|mpi(?:run|exec).*|[op]rte(?:d|run)|fatal|info|debug|wandb|rank.*"
    r"|main|std(?:out|err)|reason|cause|message|details?"
)
_PROCESS_LABEL = re.compile(r"\([^()]{0,80}pid=[^()]{1,80}\)|\[pod/[^]]{1,300}\]")
_MONTH_DAY_TIME = re.compile(
    r"(?:\b\d{4}[-/](\d\d)[-/](\d\d)[T _]|\b[IWEF](\d\d?)(\d\d) |[A-Z] (\d\d)-(\d\d) )"
    r"(\d\d):(\d\d):(\d\d)"
)
# The first alternative is an ANSI colour code whose escape character was lost or rewritten.
_BRACKETED = re.compile(r"(?:\^\[|#033)?\[[\d;]*m|\[[^][]*\]|\([^()]*\)|<std\w+>|\S+ +\|")
_LABEL = re.compile(
    r"\S*[\d:|]\S*|[A-Z]+|[-|]|std(?:out|err)"
    r"|Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec|Mon|Tue|Wed|Thu|Fri|Sat|Sun"
)


def origin(prefix: str) -> dict[str, str]:
    """Returns the rank, host and other identifiers in a line's prefix."""
    facts: dict[str, str] = {}
    for pattern in _ORIGIN_PATTERNS:
        # Ranks that write at the same time can share a line. The last prefix is the message's own.
        if matches := list(pattern.finditer(prefix)):
            facts = {name: text for name, text in matches[-1].groupdict().items() if text} | facts
    return facts


def label(line: str) -> dict[str, str]:
    """Returns the line's leading `word:` as its `host` if the rest confirms that, else as `label`.

    pdsh's `host: ` looks like the name of any program or function.
    """
    if not (match := _LABEL_AT_START.match(line)):
        return {}
    is_host = _RELAYED_OUTPUT.match(line, match.end()) and not _NOT_A_HOSTNAME.fullmatch(match[1])
    return {"host" if is_host else "label": match[1]}


def without_process_labels(line: str) -> str:
    """Blanks out the labels of Ray, vLLM and kubectl, whose words are not part of the message."""
    return _PROCESS_LABEL.sub(lambda match: " " * len(match[0]), line)


def timestamp(line: str) -> int | None:
    """Returns the line's time in whole seconds from an arbitrary origin, if it has one."""
    # PyTorch prints no year, and its fractions of a second are not in order.
    if not (match := _MONTH_DAY_TIME.search(line)):
        return None
    month, day, hour, minute, second = map(int, filter(None, match.groups()))
    # Every month counts as 31 days, which keeps the times in order.
    return (((month * 31 + day) * 24 + hour) * 60 + minute) * 60 + second


def is_prefix(text: str) -> bool:
    """Returns whether the text has only labels and timestamps, and no words of a message."""
    words = _BRACKETED.sub(" ", re.sub(r"\S+ \S+\[\d+\]:", "", text)).split()
    return all(map(_LABEL.fullmatch, words))
