from ..cluster.cluster import Cluster
from ..errors import UsageError
from ..measure import soak
from ..measure.links import LinkTest, run_both_ways
from ..progress import Progress
from ..report import phrases
from . import survey
from .recording import Recording


def run(recording: Recording, progress: Progress) -> None:
    options = recording.options
    if len(options.hosts) < 2:
        raise UsageError("A link has two ends. Name two hosts or more, as in --hosts a,b.")
    progress.doing("starting the agents")
    with Cluster.start(options) as cluster:
        survey.admit_hosts(recording, cluster)
        paths = survey.find_links(recording, cluster, progress).links
        progress.expect(3 * len(paths) + bool(options.duration))
        recording.save()
        links = []
        for path in paths:
            links.append(survey.test_link(recording, cluster, path, progress))
            _test_both_ways(links[-1], progress)
        if options.duration:
            _soak(recording, links, options.duration, progress)
        for tests in links:
            survey.inspect_if_failed(recording, tests)


def _test_both_ways(tests: list[LinkTest], progress: Progress) -> None:
    title = f"{phrases.place(tests[0].way.hosts, tests[0].way.interfaces)} both ways"
    # After a failure the answer is clear, and a slow direction would drag the other down with it.
    if all(test.link.verdict != "fail" and test.link.bits_per_s for test in tests):
        run_both_ways(tests, progress.within(title))
    progress.done(f"{title}: {phrases.both_ways([test.link for test in tests]) or 'not tried'}")


def _soak(
    recording: Recording, links: list[list[LinkTest]], seconds: float, progress: Progress
) -> None:
    turns = soak.in_turns([tests for tests in links if all(test.link.bits_per_s for test in tests)])
    for turn in turns:
        soak.soak(turn, max(1, seconds / len(turns)), progress.within("soak"), recording.save)
    progress.done("soak: finished" if turns else "soak: no link carries traffic")
