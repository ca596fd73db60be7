"""The grouped stacks on the page, in a real browser."""

import pytest

from netbench.model.stacks import Frame
from support import outputs
from support.simulated_stacks import HOSTILE, hung

pytestmark = [pytest.mark.parallel, pytest.mark.slow]


def test_whole_stacks_open_on_a_click_stay_text_and_fit_a_phone(tmp_path, open_report):
    run = hung(512, worker_frame=Frame(f"/{'d' * 200}/data.py", HOSTILE, 1))
    (tmp_path / "run.html").write_text(outputs.html(run))
    page = open_report(tmp_path / "run.html")
    page.set_viewport_size({"width": 360, "height": 740})
    odd = page.locator(".stacks").first
    assert "rank 1 on gpu00" in odd.inner_text()
    assert "dataloader.py" not in odd.inner_text()
    odd.locator("summary").click()
    assert all(text in odd.inner_text() for text in ("dataloader.py", "<img src=x"))
    assert page.locator("img").count() == 0
    assert page.evaluate("document.documentElement.scrollWidth") <= 360
