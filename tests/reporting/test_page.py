"""Browser tests of the HTML report in Chromium."""

import json
import shutil
from pathlib import Path
from xml.sax.saxutils import quoteattr

import pytest
from playwright.sync_api import expect, sync_playwright

import safe_mujoco as sm
from safe_mujoco.cli import main

JOINT_NAME, COST_NAME = "<script>window.injected=1</script>", "<b>$x_$&amp;"


@pytest.fixture(scope="module")
def runs(short_task, short_run, tmp_path_factory):
    """Return a run with HTML and mathtext markup in its names, and `short_run`."""
    directory = tmp_path_factory.mktemp("markup")
    robot_xml = (short_task.parent / "robot.xml").read_text()
    (directory / "robot.xml").write_text(
        robot_xml.replace('"front_left_knee"', quoteattr(JOINT_NAME))
    )
    # Soft servos let the robot sink onto its knees, which gives an event late in the episode.
    text = short_task.read_text().replace("[task]", "[task]\nstiffness = 12\nfall_height = 0")
    (directory / short_task.name).write_text(text)
    costs = {COST_NAME: sm.JointTorque(joints=JOINT_NAME, limit=1.5, budget=1)}
    return sm.train(directory / short_task.name, costs=costs, out=directory / "<i>run"), short_run


@pytest.fixture
def open_page():
    """Yield a function that opens a file offline. Fail on any request, error or console message."""
    if (chromium_path := shutil.which("chromium") or shutil.which("google-chrome")) is None:
        pytest.skip("Chromium is not installed")
    errors = []
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium_path)
        page = browser.new_page(offline=True)
        page.on("pageerror", lambda error: errors.append(error))
        page.on("console", lambda message: errors.append(message.text))

        def open_file(path):
            url = Path(path).absolute().as_uri()
            page.on("request", lambda request: request.url == url or errors.append(request.url))
            page.goto(url)
            return page

        yield open_file
        browser.close()
    assert not errors


def test_report_shows_verdict_escapes_names_and_seeks_to_events(runs, open_page):
    run = runs[0]
    assert main(["report", str(run.path)]) == 0
    page = open_page(shutil.move(run.path / "report.html", "moved.html"))
    expect(page.locator(".verdict")).to_contain_text(f"Budget not met: {COST_NAME}.")
    expect(page.locator("h2")).to_have_text(str(run.path))
    expect(page.locator(".elements").get_by_text(JOINT_NAME, exact=True).first).to_be_visible()
    assert page.evaluate("window.injected") is None and page.locator("b, i").count() == 0
    expected = json.loads((run.path / "evaluation.json").read_text())["costs"]["energy"]
    cells = page.locator(".costs tr", has_text="energy").locator("td").all_inner_texts()
    assert cells[3].startswith("~")  # the bound on energy is approximate
    assert float(cells[3][1:]) == pytest.approx(expected["upper_bound"], rel=1e-3)
    assert page.evaluate("[...document.images].map(image => image.naturalWidth > 0)") == [True] * 3

    video, row = page.locator("video"), page.locator("tr[data-time]").last
    page.wait_for_function("() => document.querySelector('video').readyState > 1")
    time = float(row.locator("button").inner_text().removesuffix(" s"))
    assert time > 0.1
    row.click()
    page.wait_for_function("() => !document.querySelector('video').seeking")
    assert video.evaluate("video => video.currentTime") == pytest.approx(time, abs=0.04)


def test_report_has_one_section_per_run(runs, open_page):
    page = open_page(sm.write_report(runs, "both.html", episodes=3))
    expect(page.locator(".verdict")).to_have_count(2)
    expect(page.locator("video")).to_have_count(2)
    expect(page.locator("a")).to_have_text([str(run.path) for run in runs])


def test_write_report_rejects_non_html_path_and_preserves_file(short_run):
    with pytest.raises(sm.InputError, match=r"ending in \.html"):
        sm.write_report(short_run, short_run.path / "run.json")
    assert sm.load(short_run.path).policy
