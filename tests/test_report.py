import csv
import shutil
from pathlib import Path

import pytest

import sod_jax
from sod_jax.reporting.published import published_scores
from sod_jax.reporting.tables import as_latex, as_markdown, make_tables
from tests.helpers import sod, write_dataset

METHOD = "=1+1 <img src=x onerror=alert(1)> $a_b$ & 50% | #1"


def write_report():
    shutil.copytree(write_dataset("<b>set", 6) / "masks", METHOD)
    arguments = ("evaluate", "--model=center", "--maps", METHOD, "--data=<b>set", "--report=report")
    sod(*arguments)
    return arguments


def test_files_and_names_that_stay_text():
    arguments = write_report()
    assert Path("report/b_set-roc.pdf").read_bytes().startswith(b"%PDF")
    for name, count in (("scores", 2), ("images", 12)):
        rows = list(
            csv.DictReader(Path(f"report/b_set-{name}.csv").read_text("utf-8-sig").splitlines())
        )
        assert (len(rows), rows[-1]["model"], float(rows[-1]["mae"])) == (count, f"'{METHOD}", 0)
    latex = Path("report/table.tex").read_text()
    assert r"\$a\_b\$ \& 50\% \textbar{} \#1" in latex
    assert latex.count(r"\textbf{0.0000}") == 1
    assert (
        r"\<img src=x onerror=alert(1)\> \$a\_b\$ \& 50% \| \#1"
        in Path("report/table.md").read_text()
    )

    sod(*arguments)
    Path("report/table.tex").write_text("edited for the paper")
    assert "table.tex" in sod(*arguments, code=1)


def test_the_page_in_a_browser():
    chromium = shutil.which("chromium") or pytest.skip("needs Chromium")
    from playwright.sync_api import sync_playwright

    write_report()
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=chromium).new_page()
        events = []
        page.on("request", lambda request: events.append(request.url.partition(":")[0]))
        page.on("dialog", lambda _: events.append("dialog"))
        page.goto(Path("report/index.html").resolve().as_uri())
        assert [event for event in events if event != "data"] == ["file"]
        assert page.locator("h2").inner_text().startswith("<b>set: 6 images")
        best = page.locator(".scores tr", has=page.locator("strong"))
        assert best.locator("td").first.inner_text() == METHOD
        widths = page.eval_on_selector_all("img", "all => all.map(x => x.naturalWidth)")
        assert len(widths) == 3 + 2 * 6 * 3
        assert all(widths)
        page.set_viewport_size({"width": 375, "height": 700})
        assert page.evaluate("document.documentElement.scrollWidth") <= 375


def test_published_rows_are_marked_and_need_the_whole_benchmark():
    rows = dict(published_scores("duts_te", 5019))
    assert rows["GCPANet (published: GCPANet paper, Table 1)"] == {
        "max_f": 0.888,
        "s_measure": 0.891,
        "mae": 0.038,
    }
    assert dict(published_scores("ECSSD", 1000))["HPCA (published: HPCA paper, Table 2)"] == {
        "auc": 0.799
    }
    assert not published_scores("ECSSD", 100)

    from dataclasses import replace

    result = replace(sod_jax.evaluate("center", "scenes:2")[0], dataset="SOD", images=300)
    table = make_tables([result], ["mae", "auc"], published=True)[0]
    assert "**0.087**" in as_markdown(table)
    assert as_latex(table).count("published") == 13
