"""How to put this very netbench on a host that cannot run the controller's build."""

import functools
import importlib.metadata
import json
import shlex
from pathlib import PurePosixPath
from typing import Any
from urllib.parse import unquote, urlsplit

from .. import _core

INSTALL = "pipx install --force"
NEEDS_RUST = "(the build needs Rust)"


@functools.cache
def _recorded() -> dict[str, Any]:
    """Where pip or uv says that it came from, as PEP 610 has it. Empty if that is not known."""
    try:
        text = importlib.metadata.distribution("netbench").read_text("direct_url.json")
        return dict(json.loads(text or "{}"))
    except (importlib.metadata.PackageNotFoundError, ValueError):
        return {}


def how_to_install(host: str, origin: dict[str, Any] | None = None) -> str:
    """Never by its bare name, which an index may give to another project."""
    origin = _recorded() if origin is None else origin
    url = origin.get("url", "")
    path = PurePosixPath(unquote(urlsplit(url).path))
    commit = origin.get("vcs_info", {}).get("commit_id")
    if not url or path.suffix == ".whl":
        wheel = f"netbench {_core.VERSION}'s wheel for that system, or its sdist,"
        return f"Copy {wheel} to {host}, and there run: {INSTALL} ./netbench-{_core.VERSION}*"
    if not url.startswith("file:"):
        source = f"git+{url}@{commit}" if commit else url
        return f"On {host}, run: {INSTALL} {shlex.quote(source)} {NEEDS_RUST}"
    copy = shlex.quote(path.name)
    source = f'git+file://"$PWD"/{copy}@{commit}' if commit else f"./{copy}"
    return f"Copy {path} to {host}, and there run: {INSTALL} {source} {NEEDS_RUST}"
