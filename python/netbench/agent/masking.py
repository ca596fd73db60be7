"""Keeping secrets out of what programs print, since that is stored with a failed run."""

import json
import os
import re
from collections.abc import Iterable

HIDDEN = "[hidden]"
# A shorter value could not be told from an ordinary word or number.
SHORTEST = 6

_NAME = r"(?:TOKEN|SECRET|PASSW|PASSPHRASE|[_-]PASS\b|[_-]PWD|KEY|CREDENTIAL|AUTH|COOKIE|JWT)"
_SETTING = re.compile(rf"""{_NAME}[\w-]{{0,64}}[= ]("[^"]*"|'[^']*'|[^\s;&|]+)""", re.IGNORECASE)
_ASSIGNED = re.compile(
    rf"""((?:{_NAME}|CALLBACK)\w{{0,64}}=)(?:"[^"]*"|'[^']*'|[^\s"']{{{SHORTEST},}})""",
    re.IGNORECASE,
)
_URL_PASSWORD = re.compile(r"(?<=://)([^/\s:@]{0,256}:)[^/\s@]{1,1024}(?=@)")


def conceal(text: str, commands: Iterable[str] = ()) -> str:
    """Hides the value of what is named like a secret, in the environment, `commands` or `text`."""
    values = [value for name, value in os.environ.items() if re.search(_NAME, name, re.IGNORECASE)]
    values += [value.strip("\"'") for command in commands for value in _SETTING.findall(command)]
    for value in sorted(values, key=len, reverse=True):
        if len(value) >= SHORTEST:
            text = text.replace(value, HIDDEN).replace(json.dumps(value)[1:-1], HIDDEN)
    # A dump of the environment holds secrets of any name.
    for name, value in os.environ.items():
        if len(value) >= SHORTEST:
            text = text.replace(f"{name}={value}", f"{name}={HIDDEN}")
    return _URL_PASSWORD.sub(rf"\1{HIDDEN}", _ASSIGNED.sub(rf"\1{HIDDEN}", text))
