"""A run as JUnit XML, for a CI system to show."""

from xml.etree import ElementTree

from ...model.run import Run
from ...textfile import printable
from ..views import phrases


def render(run: Run) -> bytes:
    """A case for each direction of each link, for each error, and for whatever was not done."""
    suite = ElementTree.Element(
        "testsuite", name=f"netbench {run.kind}", timestamp=run.started[:19]
    )
    suite.set("time", f"{run.seconds or 0:.3f}")

    def case(group: str, name: str, outcome: str | None, message: str) -> None:
        element = ElementTree.SubElement(
            suite, "testcase", classname=f"netbench.{group}", name=_text(name)
        )
        detail = ElementTree.SubElement(element, outcome or "system-out")
        detail.text = _text(message)
        if outcome:
            detail.set("message", detail.text)

    for link in run.links:
        # A link that could not be judged is an error, since a CI system counts a skip as a pass.
        outcome = {"pass": None, "fail": "failure", "unknown": "error"}[link.verdict]
        name = phrases.direction([link.sender, link.receiver], link.interfaces)
        case(
            "links", name, outcome, ": ".join(filter(None, [phrases.link_rate(link), link.reason]))
        )
    for finding in run.findings:
        if finding.severity == "error":
            name = " ".join(filter(None, [finding.code, finding.host, finding.interface]))
            case("findings", name, "failure", f"{finding.evidence} {finding.fix}")
    for problem in run.problems + ["The run was interrupted."] * (run.status == "interrupted"):
        case("run", problem, "error", problem)
    for port in run.untested:
        case("ports", f"{port.host} {port.interface}", "skipped", port.reason)
    counts = {
        "tests": "testcase",
        "failures": "*/failure",
        "errors": "*/error",
        "skipped": "*/skipped",
    }
    for attribute, path in counts.items():
        suite.set(attribute, str(len(suite.findall(path))))
    ElementTree.indent(suite)
    return bytes(ElementTree.tostring(suite, "utf-8", xml_declaration=True)) + b"\n"


def _text(text: str) -> str:
    return printable(text).replace("\ufffe", "").replace("\uffff", "")
