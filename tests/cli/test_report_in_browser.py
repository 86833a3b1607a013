import json
import os
import re
import subprocess

import pytest
from conftest import ROOT

STORED = ROOT / "tests/cli/version_1/report.json"

# Shows the page in two frames, follows a link in the matrix, and prints what the browser drew.
HARNESS = """<!doctype html>
<iframe src=r.html width=1200 height=800 style="color-scheme: light"></iframe>
<iframe src=r.html width=360 height=800 style="color-scheme: dark"></iframe><pre></pre>
<script>
async function look({contentWindow: view}) {
  const page = view.document, all = (query) => [...page.querySelectorAll(query)];
  const drawn = () => all("svg").filter((e) => !e.closest("details:not([open])"))
                                .filter((e) => e.getBBox().width > 0).map((e) => e.ariaLabel);
  all(".result.pass").forEach((e) => e.open = false);
  const before = drawn();
  page.querySelector("td.pass a").click();
  await new Promise((resolve) => setTimeout(resolve, 100));
  const after = drawn();
  all("details").forEach((e) => e.open = true);
  return {before, after, background: view.getComputedStyle(page.body).backgroundColor,
          overflow: page.documentElement.scrollWidth - page.documentElement.clientWidth,
          outside: all("script, [src], [href]:not([href^='#'], [href^='data:'])").length +
                   view.performance.getEntriesByType("resource").length};
}
onload = async () => {
  const seen = await Promise.all([...document.querySelectorAll("iframe")].map(look));
  document.querySelector("pre").textContent = JSON.stringify(seen);
};
</script>"""


def test_the_page_in_a_browser(halfcheck, tmp_path):
    browser = os.environ.get("HALFCHECK_BROWSER")
    if not browser:
        pytest.skip("set HALFCHECK_BROWSER to a Chromium or Chrome")
    halfcheck("merge", STORED, "--html", "r.html")
    (tmp_path / "harness.html").write_text(HARNESS)
    flags = ["--headless", "--no-sandbox", "--allow-file-access-from-files", "--dump-dom"]
    flags += ["--disable-background-networking", f"--user-data-dir={tmp_path / 'profile'}"]
    flags += ["--virtual-time-budget=5000"]
    command = [browser, *flags, (tmp_path / "harness.html").as_uri()]
    dom = subprocess.run(command, capture_output=True, text=True, check=True, timeout=120).stdout
    light, dark = json.loads(re.search("<pre>(.*?)</pre>", dom)[1])
    for seen in (light, dark):
        assert {"Elements by error", "ULP against length", "Map of wrong elements"} < {
            *seen["before"]
        }
        assert set(seen["after"]) - set(seen["before"]) == {"ULP against input"}
        assert (seen["overflow"], seen["outside"]) == (0, 0)
    brightness = [int(re.search(r"\d+", seen["background"])[0]) for seen in (light, dark)]
    assert brightness[0] > 128 > brightness[1]
