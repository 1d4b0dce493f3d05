import csv
import io
import json
import shutil
import subprocess
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import sod_jax
from sod_jax.evaluation.results import fold_seeds
from sod_jax.evaluation.storing import read_results, to_json
from sod_jax.outputs.stamps import write_json
from sod_jax.reporting.gallery import most_disputed
from sod_jax.reporting.markup import as_csv, as_latex, as_markdown
from sod_jax.reporting.plots import plot_training, scores_by_size
from sod_jax.reporting.published import published_scores
from sod_jax.reporting.tables import make_table
from tests.helpers import pixels, quick_arguments, random_variables, save, sod, write_dataset

METHOD = "=1+1 <img src=x onerror=alert(1)> $a_b$ & 50% | #1"


def write_report():
    shutil.copytree(write_dataset("<b>set", 6) / "masks", METHOD)
    arguments = ("evaluate", "--model=center", "--maps", METHOD, "--data=<b>set", "--report=report")
    sod(*arguments)
    return arguments


def test_files_and_names_that_stay_text():
    arguments = write_report()
    for figure in ("roc", "sizes", "comparison"):
        assert Path(f"report/b_set-{figure}.pdf").read_bytes().startswith(b"%PDF")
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
        methods = page.locator(".summary tbody td:first-child")
        assert methods.all_inner_texts() == ["center", METHOD]
        for order in ([METHOD, "center"], ["center", METHOD]):
            page.locator(".summary").get_by_text("S", exact=True).press("Enter")
            assert methods.all_inner_texts() == order

        rows = csv.DictReader(Path("report/b_set-images.csv").read_text("utf-8-sig").splitlines())
        errors = {row["image"]: float(row["mae"]) for row in rows if row["model"] == "center"}
        page.locator("select.metric").select_option(label="MAE")
        for place, name in enumerate(sorted(errors, key=errors.get, reverse=True), 1):
            assert page.locator(".position").inner_text() == f"{place} of 6: {name}"
            captions = page.locator(".tiles figcaption").all_inner_texts()
            assert [x.partition(": MAE")[0] for x in captions] == [
                "photo",
                "mask",
                "center",
                METHOD,
            ]
            assert float(captions[2].split()[-1]) == pytest.approx(errors[name], abs=6e-4)
            page.get_by_role("button", name="Next").click()
        page.wait_for_function("[...document.images].every(x => x.naturalWidth)")
        assert page.locator("img").count() == 4 + 4
        assert "dialog" not in events
        page.set_viewport_size({"width": 375, "height": 700})
        assert page.evaluate("document.documentElement.scrollWidth") <= 375


@pytest.fixture(scope="module")
def result():
    return sod_jax.evaluate("center", "scenes:3")[0]


def scored(result, model, dataset="A", mae=0.1, s_measure=0.9, **fields):
    return replace(
        result, model=model, dataset=dataset, scores={"s_measure": s_measure, "mae": mae}, **fields
    )


def test_published_rows_take_a_footnote_and_need_the_whole_benchmark(result):
    rows = {row.method: row for row in published_scores("duts_te", 5019)}
    assert rows["GCPANet"].scores == {"max_f": 0.888, "s_measure": 0.891, "mae": 0.038}
    assert [x.scores for x in published_scores("ECSSD", 1000) if x.method == "HPCA"] == [
        {"auc": 0.799}
    ]
    assert not published_scores("ECSSD", 100)

    results = [
        replace(result, dataset=name, images=n) for name, n in (("SOD", 300), ("DUTS-TE", 5019))
    ]
    table = make_table(results, ["mae"], published=True)
    assert "| GCPANet<sup>a</sup> | **0.087** | **0.038** |" in " ".join(as_markdown(table).split())
    assert as_latex(table).count("Published in the GCPANet paper, Table 1") == 1


def test_best_and_second_best_follow_each_metrics_direction(result):
    results = [
        scored(result, name, mae=x, s_measure=x)
        for name, x in zip("pqr", (0.1, 0.2, 0.3), strict=True)
    ]
    table = make_table([*results, scored(result, "q", "B")], ["s_measure", "mae"])
    assert [[cell.rank for cell in row.cells] for row in table.rows] == [
        [0, 1, 0, 0],
        [2, 2, 1, 1],
        [1, 0, 0, 0],
    ]
    assert r"p & 0.1000 & \textbf{0.1000} & - & - \\" in as_latex(table)
    assert r"& \multicolumn{2}{|c}{A} & \multicolumn{2}{|c}{B} \\" in as_latex(table)


def test_seeds_fold_and_a_gain_is_judged_against_their_spread(result):
    means = {"base": 0.5, "lucky": 0.515, "better": 0.53, "worse": 0.47}
    runs = [
        scored(
            result,
            f"{name} {seed}",
            mae=mean + 0.01 * seed,
            s_measure=mean + 0.01 * seed,
            group=name,
        )
        for name, mean in means.items()
        for seed in (-1, 0, 1)
    ]
    table = make_table(fold_seeds(runs), ["s_measure", "mae"])
    assert [(x.cells[0].text, x.cells[0].spread) for x in table.rows] == [
        (f"{x:.4f}", "0.0100") for x in means.values()
    ]
    assert [[cell.verdict for cell in row.cells] for row in table.rows] == [
        ["", ""],
        ["~", "~"],
        ["+", "-"],
        ["-", "+"],
    ]
    assert make_table(fold_seeds(runs), ["mae"], baseline="worse").rows[0].cells[0].verdict == "-"


def test_only_an_unfinished_run_takes_a_footnote(result):
    kinds = {"early": ("latest", 90), "done": ("latest", 120), "best": ("best validation S", 60)}
    results = [
        scored(result, name, provenance={"weights": kind, "step": step, "steps": 120})
        for name, (kind, step) in kinds.items()
    ]
    table = make_table(results, ["mae"])
    assert [row.footnote for row in table.rows] == ["a", "", ""]
    assert table.footnotes == {"a": "Scored at step 90 of 120 of its training."}


def test_a_score_on_the_training_set_takes_a_footnote(result):
    name = scored(result, "any").dataset
    trained_on = {"same": name, "among": f"other + {name}", "split": f"{name}/train"}
    results = [scored(result, model, provenance={"data": x}) for model, x in trained_on.items()]
    results.append(scored(result, "tuned", provenance={"earlier_data": name, "data": "other"}))
    table = make_table(results, ["mae"])
    assert [row.footnote for row in table.rows] == ["a", "a", "", "a"]
    assert table.footnotes == {"a": f"Trained on a set that is also named {name}."}


def test_the_latex_compiles_with_no_package(result):
    pdflatex = shutil.which("pdflatex") or pytest.skip("needs LaTeX")
    names = [METHOD, r"[x] \\ \input{a} ^~{", "猫 café Łð ą 😀", "*"]
    runs = [
        scored(result, name, "SOD", mae=x, images=300, group=name)
        for name in names
        for x in (0.1, 0.2)
    ]
    table = make_table(
        [*fold_seeds(runs), scored(result, "*", METHOD)], ["mae"], published=True, gaps={"_": "#"}
    )
    Path("paper.tex").write_text(
        rf"\documentclass{{article}}\begin{{document}}{as_latex(table)}\end{{document}}"
    )
    compiled = subprocess.run(
        [pdflatex, "-interaction=nonstopmode", "paper.tex"], capture_output=True
    )
    assert compiled.returncode == 0, compiled.stdout.decode(errors="replace")


def test_the_figures_choose_and_group_images(result):
    first = replace(
        result, per_image={"s_measure": np.array([0.2, 0.9, 0.6])}, areas=np.array([0.03, 0.04, 0])
    )
    second = replace(result, per_image={"s_measure": np.array([0.3, 0.1, 0.9])})
    assert (most_disputed([first, second]), most_disputed([first])) == ([1, 2, 0], [0, 2, 1])
    counts, means = scores_by_size(first)
    assert (counts.tolist(), means[1]) == ([0, 2, 0, 0, 0, 0], pytest.approx(0.55))


def test_named_images_and_a_models_cost(trained_run):
    arguments = (
        "evaluate",
        "--model",
        f"Ours={trained_run}",
        "--data",
        write_dataset("set"),
        "--report=report",
    )
    assert "--image names 9" in sod(*arguments, "--image=9", code=1)
    sod(*arguments)
    all_four = len(pixels("report/set-comparison.png"))
    sod(*arguments, "--image=2.jpg")
    assert len(pixels("report/set-comparison.png")) < all_four / 2
    [row] = json.loads(Path("report/results.json").read_text())["results"]
    assert (row["model"], row["cost"]["images_per_second"] > 0) == ("Ours", True)


def test_the_cost_of_a_worked_example():
    from sod_jax.models.cost import measure_cost
    from tests.test_released_formats import RELEASED, Small

    cost = measure_cost(sod_jax.load(RELEASED / "v1-run", network=Small(), size=64, flip=True))
    assert cost["parameters"] == 9 * 3 * 4 + 4 + 9 * 4 + 1
    assert cost["gflop"] == pytest.approx(2 * 2 * 64 * 64 * (9 * 3 * 4 + 9 * 4) / 1e9)


def test_the_cost_leaves_out_what_a_cpu_prepares_from_the_filters():
    import flax.linen as nn

    from gcpa_jax import Conv
    from sod_jax.models.config import ModelConfig
    from sod_jax.models.cost import measure_cost
    from sod_jax.models.inference import Inference
    from sod_jax.models.network import network_predictor, variable_shapes
    from sod_jax.models.weights import Weights

    network = nn.Sequential([Conv(32), Conv(32), lambda x: x[None, ..., 0]])
    model = ModelConfig(size=64)
    weights = Weights(model, random_variables(variable_shapes(network, model)))
    cost = measure_cost(network_predictor("wide", network, weights, Inference()))
    taps = 9 * 3 * 32 + 9 * 32 * 32
    assert (cost["parameters"], cost["gflop"]) == (taps + 64, 2 * 64 * 64 * taps / 1e9)


def test_saved_results_merge_into_the_report_of_one_evaluation(trained_run):
    shutil.copytree(write_dataset("set") / "masks", "perfect")
    methods = ("--maps=perfect", "--maps=blind")
    sod("predict", "set/images", "--model=center", "--out=blind")
    sod("evaluate", *methods, "--data=set", "--report=together")
    for number, method in enumerate(methods):
        sod("evaluate", method, "--data=set", f"--json={number}.json")
    shutil.rmtree("perfect")
    sod("report", "0.json", "1.json", "0.json", trained_run, "--out=merged")
    for name in ("table.tex", "set-images.csv", "set-sizes.png"):
        assert Path("merged", name).read_bytes() == Path("together", name).read_bytes()
    assert Path("merged/training.pdf").exists()
    assert "is an input" in sod("report", "together", "--out=together", "--overwrite", code=1)
    assert "both called x" in sod("report", "x=0.json", "x=1.json", "--out=other", code=1)

    save(np.roll(pixels("set/masks/0.png"), 1), "set/masks/0.png")
    sod("evaluate", "--maps=blind", "--data=set", "--json=2.json")
    assert "other masks of set" in sod("report", "0.json", "2.json", "--out=other", code=1)
    Path("2.json").write_text(Path("1.json").read_text().replace("above 128", "above 0"))
    assert "another protocol" in sod("report", "0.json", "2.json", "--out=other", code=1)


def test_only_seeds_of_one_experiment_fold_across_files(result):
    def write(seed, rate):
        recipe = {"seed": seed, "optimizer": {"rate": rate}, "validation": {"every": 10 + seed}}
        provenance = {"recipe": recipe}
        run = replace(result, model=f"run, seed={seed}", group="run", provenance=provenance)
        write_json(Path(f"{seed}.json"), to_json([run]))
        return f"{seed}.json"

    assert "over 2 seeds" in sod("report", write(0, 0.1), write(1, 0.1), "--out=out")
    assert "differ in optimizer" in sod("report", "0.json", write(2, 0.5), "--out=out", code=1)
    assert "seeds" not in sod("report", "0.json", "fast=2.json", "--out=out")


def test_a_report_without_pictures_leaves_none_of_other_methods():
    write_dataset("set")
    sod("evaluate", "--model=center", "--data=set", "--report=out")
    sod("evaluate", "--model=other=center", "--data=set", "--json=other.json")
    sod("report", "other.json", "--out=out")
    assert not list(Path("out").glob("*-comparison.*"))


def test_a_runs_record_and_scores_do_not_replace_each_other(trained_run):
    record = Path(shutil.copytree(trained_run, "run"), "results.json")
    scoring = ("evaluate", "--model=center", "--data=scenes:2")
    for output in ("--report=run", f"--json={record}"):
        assert "record of its training" in sod(*scoring, output, code=1)
    sod(*scoring, f"--json={record}", "--overwrite")
    assert "is kept" in sod(*quick_arguments(), "--out=run")
    assert read_results(record)[0].model == "center"


def test_a_lone_validation_shows_in_the_training_figure():
    figure = plot_training({"run": [[{"step": 1, "validation/s_measure": 0.5}]]})["png"]
    panel = pixels(io.BytesIO(figure))[..., :3].astype(int)
    height, width, _ = panel.shape
    middle = panel[height // 4 : -height // 4, width // 4 : -width // 4]
    assert (middle[..., 2] - middle[..., 0] > 100).any()  # the first line's blue


@pytest.mark.parametrize("name", ["=1", "+1", "-1", "@a", " =1"])
def test_no_name_is_a_formula(name):
    assert as_csv([[name, -1.5]]).decode("utf-8-sig") == f"'{name},-1.5\r\n"


def test_sets_that_share_masks_stay_apart_and_a_method_with_no_maps_gets_dashes():
    shutil.copytree(write_dataset("clean"), "noisy")
    for folder in ("A/clean", "A/noisy", "B/other"):
        shutil.copytree("clean/masks", f"root/{folder}")
    sod("evaluate", "--maps=root", "--data=C=clean", "--data=noisy/masks", "--report=first")
    assert "| B<sup>a</sup> | - | - | - | - | - | - |" in " ".join(
        Path("first/table.md").read_text().split()
    )
    sod("report", "first", "--metrics=all", "--out=second")
    rows = json.loads(Path("second/results.json").read_text())["results"]
    assert [row["dataset"] for row in rows] == ["C", "masks"]
