"""Validates the exported metrics with Prometheus' own programs."""

import contextlib
import itertools
import json
import os
import re
import subprocess
import urllib.request
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urlencode

from . import cli, needs

NOBODY = 65534
SHIPPED = Path(__file__).parents[2] / "deploy/nightly"
LISTENING = r'"Listening on" address=(127\S+)'


class Exporter(NamedTuple):
    address: str

    def scrape(self):
        text = _get(f"http://{self.address}/metrics")
        assert "\nnode_textfile_scrape_error 0\n" in text
        assert 'promhttp_metric_handler_errors_total{cause="gathering"} 0\n' in text
        return text


def promtool(*args, stdin="", folder=None):
    outcome = cli.finish(cli.start([needs.program("promtool"), *args], folder), stdin)
    assert outcome.status == 0, outcome.text


def samples(text):
    """By series. None may be there twice."""
    found = [line.rpartition(" ") for line in text.split("\n") if line.startswith("netbench_")]
    values = {series: float(value) for series, _, value in found}
    assert len(values) == len(found)
    return values


def values(text, name, *labels):
    own = samples(text).items()
    return [v for k, v in own if k.startswith(f"netbench_{name}{{") and all(x in k for x in labels)]


@contextlib.contextmanager
def node_exporter(folder):
    """Yields an `Exporter`. It listens on loopback, and under root runs as another account."""
    command = [
        needs.program("prometheus-node-exporter"),
        "--web.listen-address=127.0.0.1:0",
        "--collector.disable-defaults",
        "--collector.textfile",
        "--collector.textfile.directory=.",
    ]
    account = {"user": NOBODY, "group": NOBODY, "extra_groups": []} if os.getuid() == 0 else {}
    with subprocess.Popen(command, cwd=folder, stderr=subprocess.PIPE, text=True, **account) as own:
        try:
            listening = (re.search(LISTENING, line) for line in own.stderr)
            yield Exporter(next(filter(None, listening))[1])
        finally:
            own.kill()


def _get(url):
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with direct.open(url, timeout=30) as answer:
        return answer.read().decode()


@contextlib.contextmanager
def prometheus(folder, target):
    """Yields a function that queries a Prometheus, which scrapes `target` and has the alerts."""
    config = {
        "global": {"scrape_interval": "1s", "evaluation_interval": "1s"},
        "rule_files": [str(SHIPPED / "netbench-alerts.yml")],
        "scrape_configs": [{"job_name": "node", "static_configs": [{"targets": [target]}]}],
    }
    (folder / "prometheus.yml").write_text(json.dumps(config))
    command = [
        needs.program("prometheus"),
        "--config.file=prometheus.yml",
        "--storage.tsdb.path=data",
        "--web.listen-address=127.0.0.1:0",
    ]
    with subprocess.Popen(command, cwd=folder, stderr=subprocess.PIPE, text=True) as server:
        try:
            log = "".join(itertools.takewhile(lambda line: "is ready" not in line, server.stderr))
            address = re.search(LISTENING, log)[1]

            def query(expression):
                url = f"http://{address}/api/v1/query?{urlencode({'query': expression})}"
                return json.loads(_get(url))["data"]["result"]

            yield query
        finally:
            server.kill()
