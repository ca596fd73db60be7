"""Builds model-written tracebacks, py-spy dumps and Flight Recorder dumps, and diagnoses them."""

import json
import pickle

from netbench.features import logs
from netbench.features.logs import inputs
from netbench.model.run import Run

C10D = "/opt/venv/lib/python3.12/site-packages/torch/distributed/distributed_c10d.py"
LINES = {"all_reduce": 64, "barrier": 51, "broadcast": 40, "send": 30, "recv": 32, "coalesced": 34}
TIMEOUT = "[gloo/transport/tcp/unbound_buffer.cc:78] Timed out waiting 3000ms for recv operation"
CLOSED = "[gloo/transport/tcp/pair.cc:553] Connection closed by peer [198.18.0.2]:27317"


def traceback(rank, operation, error=TIMEOUT, prefix="[rank{}]: "):
    lines = [
        "Traceback (most recent call last):",
        f'  File "/job/train.py", line {LINES[operation]}, in <module>',
        f"    dist.{operation}(x)",
        f'  File "{C10D}", line 3252, in {operation}',
        "    work.wait()",
        f"RuntimeError: {error}",
    ]
    return "".join(f"{prefix.format(rank)}{line}\n" for line in lines)


def watchdog(rank, operation, sequence=5, prefix=""):
    """Returns the NCCL watchdog's report of a timeout. PyTorch does not label the frames."""
    label = f"[rank{rank}]:[E1231 10:10:00.123456789 ProcessGroupNCCL.cpp:632] "
    lines = [
        f"{label}[Rank {rank}] Watchdog caught collective operation timeout: WorkNCCL(SeqNum="
        f"{sequence}, OpType={operation.upper()}, Timeout(ms)=600000) ran for 600012 milliseconds",
        f"{label}Stack trace of the failed collective: ",
        "#0 torch::unwind::unwind() from ??:0",
        *(f"#1 {name} from {file}:{line}" for name, file, line in in_call(operation)),
    ]
    return "".join(f"{prefix.format(rank)}{line}\n" for line in lines)


def interrupted(rank, operation):
    return traceback(rank, operation, "").replace("RuntimeError: ", "KeyboardInterrupt")


def in_call(operation):
    """Returns the frames of a rank in this call, innermost first."""
    return [(operation, C10D, 3252), ("<module>", "/job/train.py", LINES[operation])]


def py_spy(pid, frames, variable=None):
    lines = [f"Process {pid}: python train.py", "Python v3.12.3 (/usr/bin/python3.12)", ""]
    lines.append(f'Thread {pid} (idle): "MainThread"')
    for function, file, line in frames:
        lines.append(f"    {function} ({file}:{line})")
        lines += ["        Locals:", f'            text: "{variable}"'] if variable else []
    return "\n".join(lines) + "\n"


def py_spy_json(pid, frames, variable=None):
    variables = [{"name": "text", "repr": variable}]
    frames = [{"name": n, "filename": f, "line": at, "locals": variables} for n, f, at in frames]
    thread = {"pid": pid, "thread_id": 1, "thread_name": "MainThread", "frames": frames}
    return json.dumps([thread], indent=2)


def faulthandler(frames):
    lines = [f'  File "{file}", line {line} in {function}\n' for function, file, line in frames]
    return "Timeout (0:10:00)!\nThread 0x00007fc2b339a500 (most recent call first):\n" + "".join(
        lines
    )


def call(operation="all_reduce", size=8, dtype="Float", done=True, group="0", delay=0, **fields):
    """`fields` replace those of the dump's entry."""
    return {
        "fields": fields,
        "operation": operation,
        "size": size,
        "dtype": dtype,
        "done": done,
        "group": group,
        "delay": delay,
    }


def recorder(calls, groups, keep=None, backend="nccl", clock=0):
    """Returns a rank's dump. `groups` has each group's ranks, and group 0 is the default one."""
    entries, counts, time = [], {}, 10**9 + clock
    for each in calls:
        operation, group = each["operation"].split()[0], each["group"]
        is_p2p = operation in ("send", "recv")
        counts[group, is_p2p] = counts.get((group, is_p2p), 0) + 1
        time += 1 + each["delay"]
        frames = in_call(operation)
        entries.append(
            {
                "frames": [{"name": n, "filename": f, "line": at} for n, f, at in frames],
                "record_id": len(entries),
                "process_group": (group, "default_pg" if group == "0" else "undefined"),
                "collective_seq_id": counts.get((group, False), 0),
                "p2p_seq_id": counts.get((group, True), 0),
                "profiling_name": f"{backend}:{each['operation']}",
                "time_created_ns": time * 10**9,
                "input_sizes": [[each["size"]]],
                "input_dtypes": [each["dtype"]],
                "state": "completed" if each["done"] and backend == "nccl" else "scheduled",
                "retired": each["done"],
                "timeout_ms": 600_000,
                "is_p2p": is_p2p,
            }
            | each["fields"]
        )
    config = {name: {"name": name, "ranks": str(ranks)} for name, ranks in groups.items()}
    dump = {"version": "2.10", "pg_config": config, "entries": entries[-(keep or 0) :]}
    return pickle.dumps(dump, protocol=2)


def examine(directory, files):
    """Writes the files, and returns their first finding, or None, and the run."""
    for name, content in files.items():
        (directory / name).write_bytes(content.encode() if isinstance(content, str) else content)
    run = Run(kind="doctor")
    run.findings = logs.diagnose(inputs.read([directory / name for name in files]), run)
    return next(iter(run.findings), None), run
