"""Runs a command under a seccomp filter that refuses CMA, as a strict container's does."""

import ctypes
import errno
import os
import platform
import struct
import sys

CMA_CALLS = {"x86_64": (310, 311), "aarch64": (270, 271)}
LOAD_CALL_NUMBER, JUMP_IF_EQUAL, RETURN = 0x20, 0x15, 0x06
ALLOW, FAIL_WITH = 0x7FFF0000, 0x00050000
PR_SET_NO_NEW_PRIVS, PR_SET_SECCOMP, FILTER_MODE = 38, 22, 2

WRAPPER = (sys.executable, __file__)


def main():
    read, write = CMA_CALLS[platform.machine()]
    program = [
        (LOAD_CALL_NUMBER, 0, 0, 0),
        (JUMP_IF_EQUAL, 2, 0, read),
        (JUMP_IF_EQUAL, 1, 0, write),
        (RETURN, 0, 0, ALLOW),
        (RETURN, 0, 0, FAIL_WITH | errno.EPERM),
    ]
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in program))
    header = struct.pack("HP", len(program), ctypes.addressof(code))
    prctl = ctypes.CDLL(None).prctl
    assert prctl(PR_SET_NO_NEW_PRIVS, *map(ctypes.c_ulong, (1, 0, 0, 0))) == 0
    assert prctl(PR_SET_SECCOMP, ctypes.c_ulong(FILTER_MODE), header) == 0
    os.execvp(sys.argv[1], sys.argv[1:])


if __name__ == "__main__":
    main()
