"""Runs a Python program as vLLM runs a worker: in a child that setproctitle has retitled.

    retitled.py TITLE RANK PROGRAM [ARGUMENT...]

Only the child has the variable RANK, and setproctitle erases it from /proc.
"""

import os
import runpy
import subprocess
import sys

import setproctitle

title, rank, *program = sys.argv[1:]
if os.environ.get("IS_WORKER"):
    setproctitle.setproctitle(title)
    sys.argv = program
    runpy.run_path(program[0], run_name="__main__")
else:
    worker = {**os.environ, "IS_WORKER": "1", "RANK": rank}
    sys.exit(subprocess.call([sys.executable, *sys.argv], env=worker))
