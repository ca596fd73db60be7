import json

import pytest

from support import cli

HOSTILE = "<img src=x onerror=alert(1)></script>[bold]\x1b[31m&amp;"


@pytest.mark.parallel
def test_names_stay_text_in_the_page_and_the_terminal(tmp_path, open_report):
    command = ("sweep", "--transport", "shm", "--pattern", "stream", "--name", HOSTILE, "--json")
    run = cli.here(tmp_path, *command, *cli.SMALL).run
    run["series"][0]["hosts"] = [HOSTILE, "<b>b</b>"]
    run["series"][0]["interfaces"] = {HOSTILE: ["<i>"], "<b>b</b>": ["<i>"]}
    run["a_later_field"] = True
    (tmp_path / "run.json").write_text(json.dumps(run))
    shown = cli.here(tmp_path, "report", "run.json")
    as_text = HOSTILE.replace("\x1b[31m", "")
    assert as_text in shown.stdout
    page = open_report(tmp_path / "run.html")
    assert as_text in page.inner_text("h1")
    assert "<b>b</b>" in page.locator(".legendtext").first.text_content()
    assert page.locator("img").count() == 0
