"""Tests the HTML reports of `plan` and `sweep` in Chromium, and the progress bar on a terminal."""

import os
import pty
import signal
import subprocess

import pytest
from browser import Browser

import twinrank

PLAN = "plan llama-3-8b --cluster dgx-h100,dgx-a100 --seq 32K --tokens-per-step 1M --max-gpus 256"
LONG_PLAN = "plan kimi-k2 --cluster dgx-h100,gb200-nvl72 --seq 4K --tokens-per-step 60M"
COMMANDS = [
    f"{PLAN} --step-budget 9s --price 3,1.5 --layout micro_batch=1,pp=2",
    "plan llama-3-405b --cluster dgx-h100 --seq 4K --tokens-per-step 4K --layout gpus=8",
    f"{PLAN} --total-tokens 300B --deadline 10d --mtbf 50000h --price 3,1.5 --layout cp=1",
    f"{PLAN} --layout gpus=64",
    "sweep moe --world 2,8,32 --cluster dgx-h100 --set tokens=512,4096 hidden=1024",
]

#: JavaScript that lists the chart labels that overlap another label or stick out of their figure.
OVERLAPS = """[...document.querySelectorAll("figure")].flatMap(figure => {
  const frame = figure.getBoundingClientRect();
  const labels = [...figure.querySelectorAll("text, .ticks span, .entry, .bars > span")];
  const meet = (a, b) => a.left + 1 < b.right && b.left + 1 < a.right
      && a.top + 1 < b.bottom && b.top + 1 < a.bottom;
  return labels.filter(label => {
    const box = label.getBoundingClientRect();
    return box.left < frame.left - 1 || box.right > frame.right + 1
        || labels.some(other => other !== label && meet(box, other.getBoundingClientRect()));
  }).map(label => label.textContent);
})"""


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    opened = Browser(tmp_path_factory.mktemp("profile"))
    yield opened
    opened.close()


@pytest.mark.parametrize(
    "command", COMMANDS, ids=["plan", "nothing fits", "run", "pinned", "sweep"]
)
def test_the_page_is_self_contained_and_its_table_sorts(browser, tmp_path, command):
    page = tmp_path / "report.html"
    subprocess.run(["twinrank", *command.split(), "-o", page], check=True)
    for width in (1280, 360):
        browser.open(page, width)
        assert browser.evaluate("document.documentElement.scrollWidth <= innerWidth")
        assert browser.evaluate(OVERLAPS) == []

    def sort_by_memory():
        """Clicks the memory column's header, and returns that column's values."""
        return browser.evaluate("""document.querySelectorAll("th button")[3].click();
            [...table.tBodies[0].rows].map(row => Number(row.cells[3].dataset.value))""")

    ascending = sort_by_memory()
    assert ascending
    assert ascending == sorted(ascending)
    assert sort_by_memory() == ascending[::-1]
    requests = browser.events_of("Network.requestWillBeSent")
    assert [request["request"]["url"] for request in requests] == [page.as_uri()]
    error_events = ("Runtime.exceptionThrown", "Runtime.consoleAPICalled", "Log.entryAdded")
    assert browser.events_of(*error_events) == []


@pytest.mark.parametrize(
    "long_work",
    [
        LONG_PLAN,
        "run ring.h5",
        "validate ring.h5",
        "check --cases 1000",
    ],
)
def test_long_work_shows_progress_on_a_terminal(long_work, tmp_path):
    # A ring of 2,048 ranks runs long enough to show a bar. Its outputs need only the right shape.
    ring = twinrank.generate("ring-attention-forward", world=2048, heads=1, head_dim=4, seq=2048)
    ring.outputs = [{"out": rank["q"]} for rank in ring.inputs]
    twinrank.write_fixture(tmp_path / "ring.h5", ring)
    terminal, child_terminal = pty.openpty()
    with subprocess.Popen(
        ["twinrank", *long_work.split()], stderr=child_terminal, cwd=tmp_path
    ) as process:
        os.close(child_terminal)
        # Wait for a percentage. If the command ends without one, the read raises OSError.
        while b"%" not in os.read(terminal, 4096):
            pass
        process.kill()


def test_ctrl_c_prints_the_best_plan_so_far():
    terminal, child_terminal = pty.openpty()
    # `env` is needed because a shell starts background jobs with SIGINT ignored.
    command = ["env", "--default-signal=INT", "twinrank", *LONG_PLAN.split(), "--threads", "1"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=child_terminal) as process:
        os.close(child_terminal)
        while b"%" not in os.read(terminal, 4096):
            pass
        process.send_signal(signal.SIGINT)
        output = process.communicate()[0]
    assert process.returncode == 130
    assert b"The search was stopped" in output
    assert b"run kimi-k2 in" in output


def test_a_cluster_keeps_its_colour(browser, tmp_path):
    page = tmp_path / "report.html"
    subprocess.run(["twinrank", *COMMANDS[0].split(), "-o", page], check=True)
    browser.open(page, 1280)
    swatches = browser.evaluate("""[...document.querySelectorAll(".swatch")].map(
        swatch => [swatch.parentNode.textContent.trim(), swatch.style.background])""")
    for cluster in ("dgx-h100", "dgx-a100"):
        (colour,) = {colour for name, colour in swatches if name == cluster}
        assert {name for name, each in swatches if each == colour} == {cluster}


def test_progress_stays_out_of_logs():
    assert (
        subprocess.run(["twinrank", *PLAN.split()], capture_output=True, check=True).stderr == b""
    )
