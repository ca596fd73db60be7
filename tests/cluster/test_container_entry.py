"""`--container` and `--image` with real Podman: finding the place, and starting an agent in it."""

import pytest

from support import cli, containers, needs
from support.container_labs import (
    BRIEF_SWEEP,
    RUNNING,
    TEMPORARY,
    assert_nothing_left,
    import_minimal_image,
    names,
    with_podman,
)

DENIED = (
    "permission denied while trying to connect to the Docker daemon socket at "
    'unix:///var/run/docker.sock: Get "http://%2Fvar%2Frun%2Fdocker.sock/v1.50/containers/json": '
    "dial unix /var/run/docker.sock: connect: permission denied"
)
NO_DAEMON = (
    "Cannot connect to the Docker daemon at unix:///var/run/docker.sock. "
    "Is the docker daemon running?"
)


@pytest.fixture
def one_host(make_lab):
    return with_podman(make_lab(hosts=1))


def refusal(lab, *flags, **options):
    """Returns what doctor says about a host on which it cannot start an agent."""
    outcome = cli.in_lab(lab, "doctor", "--hosts", "a", "--no-report", *flags, **options)
    assert outcome.status == 1, outcome.text
    return outcome.text


def places(outcome):
    return [host["container"] for host in outcome.run["hosts"]]


@pytest.mark.parallel
def test_a_glob_finds_each_hosts_container_and_nothing_is_written_in_it(lab):
    with_podman(lab, flags="--network host")
    before = [host.sh(f"podman diff job_{host.name} | sort") for host in lab.hosts]
    outcome = cli.in_lab(lab, *BRIEF_SWEEP, *RUNNING)
    cli.assert_measured(outcome, 1)
    assert [
        (place["engine"], place["name"], place["host_network"]) for place in places(outcome)
    ] == [
        ("podman", "job_a", True),
        ("podman", "job_b", True),
    ]
    assert_nothing_left(lab)
    assert [host.sh(f"podman diff job_{host.name} | sort") for host in lab.hosts] == before
    assert lab["b"].sh("podman exec job_b ls -A /dev/shm") == ""
    assert "Z" not in lab["b"].sh("podman exec job_b ps -e -o stat=")


@pytest.mark.parallel
def test_a_name_that_selects_no_single_running_container(one_host):
    host = one_host["a"]
    containers.start(host, "job_2")
    wrong = refusal(one_host, "--container", "jobs_a")
    assert "These are running: job_2, job_a" in wrong
    assert "Did you mean 'job_a'?" in wrong
    assert "'job_*' matches 2 running containers on it: job_2, job_a" in refusal(one_host, *RUNNING)
    host.sh("podman stop -t 0 job_2")
    stopped = refusal(one_host, "--container", "job_2")
    assert "job_2 is not running" in stopped
    assert "podman start job_2" in stopped
    assert "These are running: job_a" in stopped


@pytest.mark.parallel
def test_a_missing_image_is_not_pulled(one_host):
    host = one_host["a"]
    logger, log = host.home / "podman", host.home / "subcommands"
    logger.write_text(f'#!/bin/sh\necho "$1" >> {log}; exec {needs.program("podman")} "$@"')
    logger.chmod(0o755)
    text = refusal(one_host, "--image", "lab:2", wrapper=("env", f"PATH={host.home}:/usr/bin"))
    assert "has no Podman image named lab:2" in text
    assert "podman pull lab:2" in text
    assert set(log.read_text().split()) == {"ps", "image", "images"}


@pytest.mark.parametrize(
    "programs",
    [pytest.param(("sh", "sleep"), marks=pytest.mark.parallel), ("sleep",)],
    ids=["sh", "no-sh"],
)
def test_an_image_without_python(one_host, programs):
    host = one_host["a"]
    host.sh("podman rm -f -t 0 job_a")
    import_minimal_image(host, "bare", *programs)
    containers.start(host, "job_a", image="bare")
    assert "o Python was found in its Podman container job_a" in refusal(one_host, *RUNNING)
    assert "o Python was found in its Podman image bare" in refusal(one_host, "--image", "bare")
    assert_nothing_left(one_host)


def test_an_image_with_only_python(lab):
    for host in lab.hosts:
        containers.install_podman(host)
        import_minimal_image(host, "snake", "python3")
        host.sh(f"""podman run -d --name job_{host.name} --network host --read-only snake \
            python3 -c 'import signal; signal.pause()'""")
    for place in (RUNNING, ("--image", "snake")):
        cli.assert_measured(cli.in_lab(lab, *BRIEF_SWEEP, *place), 1)
    assert "has no sh, which --shell-init needs" in refusal(lab, *RUNNING, "--shell-init", "true")
    assert [names(host) for host in lab.hosts] == [["job_a"], ["job_b"]]


def test_a_temporary_container_skips_the_entrypoint_and_keeps_no_volume(lab):
    for host in with_podman(lab).hosts:
        host.sh(f"""tar -C {host.folder}/image -c . | podman import --quiet \
            -c 'ENTRYPOINT ["/usr/bin/false"]' -c 'VOLUME /data' - server""")
    outcome = cli.in_lab(lab, *BRIEF_SWEEP, "--image", "server")
    cli.assert_measured(outcome, 1)
    assert all(place["temporary"] and place["host_network"] for place in places(outcome))
    assert_nothing_left(lab)


@pytest.mark.parallel
@pytest.mark.parametrize("option", ["--container", "--image"])
@pytest.mark.parametrize("name", ["job; touch made", "$(touch made)", "a'"])
def test_a_name_with_shell_characters_is_refused(tmp_path, option, name):
    outcome = cli.here(tmp_path, "doctor", option, name)
    assert outcome.status == 2
    assert f"{name!r} is not a" in outcome.text
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parallel
def test_watch_refuses_an_image(tmp_path):
    outcome = cli.here(tmp_path, "watch", *TEMPORARY)
    assert (outcome.status, "has no job to watch" in outcome.text) == (2, True)


@pytest.mark.parametrize("place", [RUNNING, TEMPORARY], ids=["container", "image"])
@pytest.mark.parametrize("command", ["verify --duration 2s", "stress --scenario latency"])
def test_link_tests_run_in_containers(lab, place, command):
    flags = "--hosts", "a,b", "--iface", "qsfp0", *cli.NO_PAGE
    outcome = cli.in_lab(with_podman(lab), *command.split(), *flags, *place)
    assert len(list(filter(None, places(outcome)))) == 2
    assert len(outcome.links("qsfp0")) == 2
    assert outcome.status in (0, 1)
    assert_nothing_left(lab)


@pytest.mark.parallel
@pytest.mark.parametrize(
    ("printed", "cause", "command"),
    [
        (DENIED, "your user may not use Docker's socket", "usermod -aG docker"),
        (NO_DAEMON, "Docker's daemon is not running", "sudo systemctl start docker"),
    ],
    ids=["denied", "dead"],
)
def test_docker_cannot_be_asked(make_lab, printed, cause, command):
    """The client is a stand-in, which prints what Docker 28.2's did."""
    lab = make_lab(hosts=1)
    client = lab["a"].home / "docker"
    client.write_text(f"#!/bin/sh\necho '{printed}' >&2; exit 1")
    client.chmod(0o755)
    lab["a"].sh(f"mount --bind /dev/null {needs.program('podman')}")
    text = refusal(lab, *RUNNING, wrapper=("env", f"PATH={client.parent}:/usr/bin"))
    assert cause in text
    assert command in text
    assert "http" not in text
