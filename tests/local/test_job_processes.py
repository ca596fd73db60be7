"""How `watch` reads a process's rank, library and environment."""

import json
import os
import subprocess
import sys

import pytest

from netbench.agent.watch import lineage, processes

pytestmark = [
    pytest.mark.parallel,
    pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc"),
]


@pytest.mark.parametrize(
    ("name", "variables", "expected"),
    [
        ("VLLM::Worker_TP3", {"SLURM_PROCID": "0"}, (3, None)),
        ("VLLM::Worker_TP1_EP1", {}, (1, None)),
        ("sglang::scheduler_TP2", {}, (2, None)),
        # The global rank would need the size of each dimension.
        ("VLLM::Worker_PP1_TP0", {}, (None, None)),
        ("python", {"MLX_RANK": "2", "SLURM_PROCID": "0", "SLURM_NTASKS": "1"}, (2, None)),
        ("python", {"RANK": "x", "PMI_RANK": "1", "PMI_SIZE": "4"}, (1, 4)),
    ],
)
def test_the_rank_comes_from_the_title_or_the_innermost_launcher(name, variables, expected):
    assert processes.rank_of(name, variables) == expected


@pytest.mark.parametrize(
    ("text", "ranks"), [(json.dumps([["10.0.0.1:1"]] * 3), 3), ("", None), ("{}", None)]
)
def test_an_mlx_ring_is_as_large_as_its_hostfile(tmp_path, text, ranks):
    (tmp_path / "ring.json").write_text(text)
    variables = {**os.environ, "MLX_RANK": "1", "MLX_HOSTFILE": "ring.json"}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    program = ["sh", "-c", "echo; read line"]
    with subprocess.Popen(program, cwd=tmp_path, env=variables, **pipes) as child:
        child.stdout.readline()
        files, settings = processes.Files(set(), False), processes.environment(child.pid)
        found = processes.describe(child.pid, files, settings, None)
    assert (found["library"], found["rank"], found["ranks"]) == ("mlx", 1, ranks)


@pytest.mark.parametrize(
    ("docker", "name", "entry"), [("echo /vllm", "vllm", "user"), ("exit 1", "ab" * 6, None)]
)
def test_a_docker_container_is_named_if_docker_answers(tmp_path, monkeypatch, docker, name, entry):
    (tmp_path / "docker").write_text(f"#!/bin/sh\n{docker}\n")
    (tmp_path / "docker").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    monkeypatch.delenv("SUDO_UID", raising=False)
    shim = tmp_path / "containerd-shim-runc-v2"
    shim.symlink_to("/bin/sh")
    script = "sh -c 'echo $$; read line'; true"
    program = [shim, "-c", script, "-namespace", "moby", "-id", "ab" * 32]
    with subprocess.Popen(program, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as child:
        pid = int(child.stdout.readline())
        assert lineage.container(pid) == {"engine": "docker", "name": name, "entry": entry}
        assert lineage.ancestors(pid) == []
