"""The lines of a log that a finding rests on."""

import re

MOST_QUOTES = 3
LONGEST_QUOTE = 240
# Open MPI's `[host:pid]`, and NCCL's `host:pid:thread [gpu]`.
_HOST = re.compile(r"\[([A-Za-z][\w.-]{0,63}):\d+\]|(?<![\w.-])([A-Za-z][\w.-]{0,63}):\d+:\d+ \[")


class Quotes:
    def __init__(self) -> None:
        self._by_number: dict[int, str] = {}

    def __bool__(self) -> bool:
        return bool(self._by_number)

    def __add__(self, other: "Quotes") -> "Quotes":
        both = Quotes()
        both._by_number = self._by_number | other._by_number
        return both

    def add(self, number: int, line: str, at: int) -> None:
        """Of a long line, the part around position `at` is kept."""
        start = max(0, min(at - LONGEST_QUOTE // 2, len(line) - LONGEST_QUOTE))
        end = start + LONGEST_QUOTE
        if not self.is_full:
            before, after = "…" if start else "", "…" if end < len(line) else ""
            self._by_number[number] = before + line[start:end].strip() + after

    @property
    def is_full(self) -> bool:
        return len(self._by_number) >= MOST_QUOTES

    @property
    def lines(self) -> tuple[str, ...]:
        return tuple(f"{number}: {text}" for number, text in sorted(self._by_number.items()))

    @property
    def host(self) -> str | None:
        """The one host that the lines name, if there is just one."""
        named = {a or b for text in self._by_number.values() for a, b in _HOST.findall(text)}
        return named.pop() if len(named) == 1 else None
