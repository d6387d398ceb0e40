"""The page in headless Chromium. Debian's package is `chromium`."""

import html
import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest
import torch
from torch import nn

import rushlight
from tests.report.models import HOSTILE, Block

CHROMIUM = shutil.which("chromium") or shutil.which("google-chrome")
pytestmark = [pytest.mark.slow, pytest.mark.skipif(not CHROMIUM, reason="needs Chromium on PATH")]

# The report's own policy lets no other script in, so it is examined from a page around it.
FRAME = """<!DOCTYPE html><iframe src="r.html" width=%d height=900></iframe><pre></pre><script>
onload = () => {
  const page = frames[0].document, field = page.querySelector("nav input");
  const shown = (what) => [...page.querySelectorAll(what)].filter((x) => x.checkVisibility());
  const steps = () => shown(".step:not(.heading)").map((x) => x.title);
  const type = (text) => { field.value = text; field.dispatchEvent(new Event("input")); };
  const found = {
    heading: page.querySelector("h2").textContent,
    images: page.images.length,
    requests: frames[0].performance.getEntriesByType("resource").length,
    background: frames[0].getComputedStyle(page.body).backgroundColor,
    overflow: page.documentElement.scrollWidth - page.documentElement.clientWidth,
    height: page.documentElement.scrollHeight,
    blocks: shown(".memory rect").filter((x) => x.getBoundingClientRect().width >= 2).length,
    before: steps(),
  };
  type(%s);
  found.filtered = steps();
  type("");
  found.after = steps();
  document.querySelector("pre").textContent = JSON.stringify(found);
};
</script>"""


def browse(words, width=1280, dark=False):
    Path("frame.html").write_text(FRAME % (width, json.dumps(words)))
    flags = "headless disable-gpu disable-quic no-first-run disable-background-networking"
    flags += " disable-component-update disable-sync allow-file-access-from-files dump-dom"
    flags += f" user-data-dir=profile blink-settings=preferredColorScheme={int(not dark)}"
    flags += " no-sandbox" if os.geteuid() == 0 else ""
    command = [CHROMIUM, *(f"--{x}" for x in flags.split()), Path("frame.html").resolve().as_uri()]
    dom = subprocess.run(command, capture_output=True, text=True, check=True, timeout=300).stdout
    return json.loads(html.unescape(re.search("<pre>(.*?)</pre>", dom)[1]))


@pytest.mark.parametrize(("width", "dark"), [(1280, False), (400, True)])
def test_it_fits_its_window_fetches_nothing_and_filters(cli, network, known_limits, width, dark):
    options = "--method", HOSTILE, "--dims", "batch=3,seq=10", "--seconds", 0
    assert cli("profile", network, *options, "--html", "r.html").code == 0
    found = browse("RELU layers.1", width, dark)
    assert (found["heading"], found["images"], found["requests"]) == (HOSTILE, 0, 0)
    assert (found["overflow"], found["blocks"]) == (0, 3)
    assert (max(map(int, re.findall(r"\d+", found["background"]))) < 64) == dark
    assert found["filtered"] == ["Step 3 in layers.1.up"]
    assert found["after"] == found["before"] == ["Step 1 in layers.0.up", "Step 2 in layers.0.down"]


def test_thousands_of_steps_start_folded_and_any_can_be_found(cli):
    module = nn.Sequential(*(Block() for _ in range(1001))).eval()
    rushlight.compile(module, (torch.ones(3, 16),), check=False).save("m.rush")
    assert cli("inspect", "m.rush", "--html", "r.html").code == 0
    found = browse("1000.down")
    assert found["height"] < 3000 and found["blocks"] == 2001
    assert found["filtered"] == ["Step 2002 in 1000.down"]
