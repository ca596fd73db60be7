import sys

from ..options.table import Options, Output
from ..textfile import printable, storable

FIELDS = ("started", "kind", "status", "name")


def runs(options: Options, output: Output) -> int:
    """List the stored runs with their verdicts, oldest first."""
    import msgspec

    from ..report.terminal import listing
    from ..store import history

    entries, unreadable = history.entries(options.results)
    if output.json:
        listed = [
            {name: getattr(entry.outline, name) for name in FIELDS}
            | {"hosts": entry.hosts, "verdicts": entry.verdicts, "path": storable(str(entry.path))}
            for entry in entries
        ]
        sys.stdout.buffer.write(msgspec.json.encode(listed) + b"\n")
    elif entries:
        print(listing.table(entries))
    else:
        print(printable(f"There are no runs in {options.results}/. Make one with: netbench sweep"))
    for path in unreadable:
        print(printable(f"Not a run, or damaged: {path}"), file=sys.stderr)
    return 0
