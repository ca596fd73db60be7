"""Loads a pickle that holds only plain values: dicts, lists, tuples, strings and numbers.

`pickle.Unpickler` is not used, even with its classes refused: a few bytes can make it allocate
gigabytes for its memo, or overflow the C stack while it hashes a nested tuple.
"""

import pickletools
import re
from typing import Any

#: An entry of a Flight Recorder dump takes about 100 instructions, and is nested 5 deep.
MAX_INSTRUCTIONS, MAX_DEPTH = 4_000_000, 16
#: A pickle can refer to one list many times. This counts each reference in full.
MAX_VALUES = 20_000_000

# Protocols 0 and 1 have no header. They begin with a dict or with a class.
START = re.compile(rb"\x80[\x02-\x05]|\(dp\d+\n|\}q.\(|c[\w.]+\n[\w.]+\n(?:[(X]|p\d+\n|q[\0\1])")

_LITERAL = re.compile(r"(?:SHORT_)?(?:BIN)?(?:INT|LONG|FLOAT|UNICODE|STRING|BYTES)\d?")
_LITERALS = {opcode.name for opcode in pickletools.opcodes if _LITERAL.fullmatch(opcode.name)}
_CONSTANTS = {"NONE": None, "NEWTRUE": True, "NEWFALSE": False, "EMPTY_TUPLE": ()}
# How many values each of these takes from the stack. None means all of those since the last mark.
_OPERANDS = {"APPEND": 1, "SETITEM": 2, "TUPLE1": 1, "TUPLE2": 2, "TUPLE3": 3} | dict.fromkeys(
    ("APPENDS", "SETITEMS", "TUPLE", "LIST", "DICT")
)
_LOADS_CODE = re.compile(r"(?:STACK_)?GLOBAL|INST|OBJ|NEWOBJ.*|REDUCE|BUILD|EXT\d|(?:BIN)?PERSID")
_TOO_DEEP = f"it is nested more than the limit of {MAX_DEPTH} levels deep"


class Refused(Exception):
    """Says why a pickle was not loaded, as a clause."""


def load(data: bytes) -> object:
    try:
        value = _build(data)
    except (ValueError, LookupError, TypeError, AttributeError, OverflowError):
        raise Refused("it is truncated or damaged") from None
    if _count_values(value, 0, {}) > MAX_VALUES:
        raise Refused(f"it has more than the limit of {MAX_VALUES:,} values")
    return value


def _build(data: bytes) -> object:
    stack: list[Any] = []
    marks: list[int] = []
    memo: dict[object, object] = {}
    for count, (opcode, argument, _) in enumerate(pickletools.genops(data)):
        name = opcode.name
        if count >= MAX_INSTRUCTIONS:
            raise Refused(f"it has more than the limit of {MAX_INSTRUCTIONS:,} pickle instructions")
        if name in ("BINGET", "LONG_BINGET", "GET"):
            stack.append(memo[argument])
        elif name in _LITERALS:
            stack.append(argument)
        elif name in ("BINPUT", "LONG_BINPUT", "PUT", "MEMOIZE"):
            memo[len(memo) if argument is None else argument] = stack[-1]
        elif name in ("EMPTY_LIST", "EMPTY_DICT"):
            stack.append([] if name == "EMPTY_LIST" else {})
        elif name in _CONSTANTS:
            stack.append(_CONSTANTS[name])
        elif name == "MARK":
            marks.append(len(stack))
            if len(marks) > MAX_DEPTH:
                raise Refused(_TOO_DEEP)
        elif name in _OPERANDS:
            operands = _OPERANDS[name]
            _collect(name, stack, -operands if operands else marks.pop())
        elif _LOADS_CODE.fullmatch(name):
            raise Refused(
                "it refers to a Python class or function, which could run code. A Flight Recorder "
                "dump holds only plain values"
            )
        elif name not in ("PROTO", "FRAME", "STOP"):
            raise Refused(f"it holds something other than plain values (the instruction {name})")
    (value,) = stack
    return value


def _collect(name: str, stack: list[Any], start: int) -> None:
    """Moves the values from `start` onwards into a new container, or into the one below them."""
    values, stack[start:] = stack[start:], []
    if name in ("LIST", "DICT"):
        stack.append([] if name == "LIST" else {})
    if name.startswith("TUPLE"):
        stack.append(tuple(values))
    elif name in ("LIST", "APPEND", "APPENDS"):
        stack[-1].extend(values)
    elif any(isinstance(key, tuple) for key in values[::2]):
        raise Refused("it has a tuple as a key, which no Flight Recorder dump has")
    else:
        stack[-1].update(zip(values[::2], values[1::2], strict=True))


def _count_values(value: object, depth: int, counts: dict[int, int]) -> int:
    """Returns how many values it holds. A container that holds itself is too deep."""
    if not (value and isinstance(value, dict | list | tuple)):
        return 1
    if id(value) not in counts:
        if depth >= MAX_DEPTH:
            raise Refused(_TOO_DEEP)
        members = value.values() if isinstance(value, dict) else value
        counts[id(value)] = 1 + sum(_count_values(each, depth + 1, counts) for each in members)
    return counts[id(value)]
