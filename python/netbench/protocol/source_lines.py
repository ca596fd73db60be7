"""Finds the functions that a line of Python calls.

Native code leaves no Python frame, so only the line shows `comm.Allreduce` or `loss.item`. The line
itself may hold a secret, and is never stored.
"""

from __future__ import annotations

import re

MAX_LINE_CHARACTERS, MAX_CALLS = 1000, 8

# A comment, or a string with its prefix. A string may continue on the next line.
_TEXT = re.compile(
    r"""\#.*|(?:\b(?P<prefix>[a-zA-Z]{1,2}))?(?P<quote>'''|\"\"\"|'|")
        (?P<body>(?:\\.?|[^\\])*?)(?:(?P=quote)|$)""",
    re.VERBOSE,
)
_CALL = re.compile(r"(?<![\w.])(\.?[^\W\d][\w.]*)\(")


def called_names(line: str) -> tuple[str, ...]:
    """Returns names such as `mx.eval`. A method of an unnamed object is given as `.item`."""
    code = _without_text(line.strip()[:MAX_LINE_CHARACTERS])
    return tuple(dict.fromkeys(_CALL.findall(code)))[:MAX_CALLS]


def _without_text(code: str) -> str:
    """Removes the comment and the strings, apart from the expressions in f-strings."""

    def expressions(text: re.Match[str]) -> str:
        if "f" not in (text["prefix"] or "").lower():
            return " "
        fields = re.findall(r"\{([^{}]*)\}", text["body"].replace("{{", ""))
        return f" {' '.join(map(_without_text, fields))} "

    return _TEXT.sub(expressions, code)
