"""The report, as a browser shows it."""

import base64
import os
import re
import shutil
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from kinds import BLOOD, mixed_rows
from playwright.sync_api import sync_playwright

import semibayes as sb
from semibayes.report.findings import findings

pytestmark = [pytest.mark.filterwarnings("ignore::semibayes.FitWarning"), pytest.mark.filterwarnings("error:Glyph")]

MARKUP = '<b id="made">R&D</b> {{ 1 + 1 }}'
LONG = "household_disposable_income_after_housing_costs_equivalised_in_constant_prices"
ROWS = mixed_rows().rename(columns={"x": MARKUP, "v": LONG})
ROWS["ward"] = ROWS["nurse"].map({0: "a", 1: '"><i id="made">', 2: "bell\a", 3: "$1$", 4: "a"})
FITS = {
    "quantile": lambda: sb.fit_quantile(
        f"y ~ `{MARKUP}` + s(u, by=`blood type`, k=6) + s({LONG}, by=收入, k=6)",
        ROWS,
        [0.1, 0.5, 0.9],
        sampling=sb.Sampling(chains=2, draws=50),
        seed=1,
    ),
    "mean": lambda: sb.fit_mean(
        f"y ~ `{MARKUP}` + ward + 0 + `blood type`:收入 + local(u) + te({LONG}, when, k=4) + (1 | clinic)",
        ROWS,
        prior=sb.Prior(sd=30),
    ),
}


@pytest.fixture(scope="module")
def browser():
    chromium = shutil.which("chromium")
    if chromium is None and not os.environ.get("CI"):
        pytest.skip("chromium is not installed")
    assert chromium, "CI must install chromium"
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


@pytest.fixture(scope="module", params=FITS)
def opened(request, browser, tmp_path_factory):
    """A fit, its page, and anything that the page asked for or complained of."""
    fit, path = FITS[request.param](), tmp_path_factory.mktemp("report") / "report.html"
    fit.report(path)
    page, events = browser.new_page(offline=True), []
    page.on("request", lambda asked: asked.url.startswith(("data:", path.as_uri())) or events.append(asked.url))
    page.on("console", lambda message: events.append(message.text))
    page.goto(path.as_uri())
    return fit, page, events


@pytest.mark.parametrize(("width", "across"), [(1280, 3), (375, 1)])
def test_the_page_stands_alone_and_fits_the_screen(opened, width, across):
    _, page, events = opened
    page.set_viewport_size({"width": width, "height": 800})
    assert events == []
    assert page.evaluate("document.documentElement.scrollWidth") <= width
    images = page.evaluate("[...document.images].map(i => [i.naturalWidth, i.width, i.x])")
    assert len(images) > 15
    assert all(natural > 0 and shown > 0.8 * natural for natural, shown, _ in images)
    assert len({left for *_, left in images}) == across
    assert page.evaluate("[...document.querySelectorAll('#checks .scroll')].every(t => t.scrollWidth <= t.clientWidth)")
    page.get_by_role("link", name="Checks").dispatch_event("click")  # click() waits for frames, which may stall
    assert abs(page.locator("#checks").bounding_box()["y"]) < 2


def test_the_page_has_the_estimates_and_the_checks(opened):
    fit, page, _ = opened
    page.set_viewport_size({"width": 1280, "height": 800})
    assert page.title() == fit.formula
    shown = [row.split("\t") for row in page.locator("#estimates table").first.locator("tbody tr").all_inner_texts()]
    terms = list(fit.spec.linear_names)
    assert [cells[0] for cells in shown if cells[0]] == terms
    lines = np.array([re.findall(r"-?[\d.]+", " ".join(cells[1:])) for cells in shown], float)
    if fit.taus:  # a line of estimates and SDs, and then one of limits
        lines = lines.reshape(len(terms), 2, -1, 2).transpose(2, 0, 1, 3).reshape(-1, 4)
    for cells, row in zip(lines, fit.coef().itertuples(), strict=True):
        assert cells == pytest.approx([row.estimate, row.sd, row.lower, row.upper], abs=0.06 * row.sd)
    rows = page.get_by_role("region", name="Tests of the curves").locator("tbody tr").all_inner_texts()
    p_values = {tuple(cells[:2]): cells[2:] for cells in (row.split("\t") for row in rows)}
    for key, tests in fit.curve_tests().groupby(["term", "hypothesis"]):
        assert [float(p.removeprefix("< ")) for p in p_values.pop(key)] == pytest.approx(tests["p_value"], abs=1e-3)
    assert not p_values
    check, verdict = fit.check(), page.locator("aside").inner_text()
    assert all(line in verdict for line in (check.title, *check.notes, *fit.doubts))
    assert page.locator("#checks tbody tr").count() == len(check.findings)
    assert page.locator("#checks tr.problem").count() == len(check.problems)


def test_names_stay_text_in_the_page_and_its_pictures(opened):
    _, page, _ = opened
    assert page.locator("#made, script").count() == 0
    files = [base64.b64decode(source.split(",")[1]) for source in page.evaluate("[...document.images].map(i => i.src)")]
    pictured = " ".join(text for file in files for text in ElementTree.fromstring(file).itertext())
    for name in (MARKUP, "收入", *BLOOD):
        assert name in page.inner_text("body")
        assert name in pictured


def test_many_quantiles_give_findings_first_and_long_tables_folded(browser, tmp_path):
    rows = planted().assign(many=np.arange(1500) % 25)
    sb.fit_quantile("y ~ x + noise + factor(many)", rows, np.arange(1, 100) / 100).save(tmp_path / "fit")
    sb.load(tmp_path / "fit").report(tmp_path / "report.html")
    page = browser.new_page(offline=True, viewport={"width": 1280, "height": 800})
    page.goto((tmp_path / "report.html").as_uri())
    assert page.locator("h2").all_inner_texts()[:2] == ["What was found", "Pictures"]
    assert page.locator("#found li").last.bounding_box()["y"] < 600
    assert page.locator("tr").count() < 70
    table = page.locator("#estimates table").first
    assert not table.is_visible()
    page.get_by_text("A table of 54 rows").dispatch_event("click")
    assert table.is_visible()
    assert table.locator("thead th").all_inner_texts()[1:] == [f"tau={tau}" for tau in (0.1, 0.25, 0.5, 0.75, 0.9)]


def planted():
    """x raises the response by 2 and widens it, z's effect grows along u, and noise does nothing."""
    random = np.random.default_rng(3)
    rows = pd.DataFrame(random.uniform(size=(1500, 4)), columns=["x", "z", "u", "noise"])
    rows["g"] = random.choice(["a", "b"], 1500)
    mean = 2 * rows.x + 4 * rows.z * rows.u - (rows.g == "b")
    return rows.assign(y=mean + (0.2 + rows.x) * random.normal(size=1500), n=random.poisson(np.exp(rows.x)))


def said(fit, about):
    """The one finding with those words, and the numbers in it."""
    (text,) = [text for text in findings(fit.state, fit.anova()) if about in text]
    return text, [float(number) for number in re.findall(r"[-+]?\d+(?:\.\d+)?", text)]


def test_the_findings_say_what_was_planted():
    fit = sb.fit_quantile("y ~ x + g + noise + s(u, by=z, k=6)", planted(), [0.1, 0.5, 0.9])
    text, numbers = said(fit, "unit of x")
    assert "median of y" in text and "effect differs between quantiles" in text
    middle = fit.coef(tau=0.5).set_index("term").loc["x"]
    assert numbers[:3] == pytest.approx([middle.estimate, middle.lower, middle.upper], abs=0.051)
    assert numbers[-4:] == pytest.approx([2 - 1.28, 0.1, 2 + 1.28, 0.9], abs=0.3)
    text, numbers = said(fit, "Compared with g “a”")
    assert numbers[0] == pytest.approx(-1, abs=0.1) and "does not clearly differ" in text
    text, (_, low, first, high, last, _) = said(fit, "effect of z on the median of y changes with u")
    assert [low, high] == pytest.approx([4 * first, 4 * last], abs=0.3) and last - first > 0.7
    assert said(fit, "no clear sign of an effect")[0].count("(p") == 1
    assert "no clear sign" in said(fit, "noise")[0]


def test_the_findings_give_ratios_percentages_groups_and_selection():
    rows = planted()
    text, numbers = said(sb.fit_mean("n ~ x", rows, family="poisson"), "a factor of")
    assert numbers[1] < np.e < numbers[2]
    text, numbers = said(sb.fit_mean("log(e) ~ x + g + z:u", rows.assign(e=np.exp(rows.y))), "Compared")
    assert "geometric mean of e" in text and numbers[0] == pytest.approx(100 * np.expm1(-1), abs=3)
    assert "beside x:g" in said(sb.fit_mean("y ~ x * g", rows), "unit of x")[0]
    assert re.search(
        "constant for x .*; absent for noise", said(sb.fit_mean("y ~ x + noise", rows, select=True), "selection")[0]
    )
    fit = sb.fit_mean("y ~ x + (1 + x | clinic)", mixed_rows())
    assert said(fit, "groups of")[1][-2:] == pytest.approx(fit.variance_components()["sd"], rel=0.05)


def test_checks_that_a_fit_cannot_have_are_left_out(tmp_path, monkeypatch):
    def refuse(*_):
        raise sb.InputError("Too <few> rows.")

    monkeypatch.setattr("semibayes.report.check_fit", refuse)
    sb.fit_mean("y ~ 1", ROWS).report(tmp_path / "report.html")
    assert "<strong>Not checked.</strong> Too &lt;few&gt; rows." in (tmp_path / "report.html").read_text("utf-8")


def test_a_loaded_fit_reports_what_it_can(tmp_path):
    fit = sb.fit_quantile('Surv(time, seen) ~ s(hour(when), bs="cc", domain=(0, 24))', ROWS, method="fast")
    fit.save(tmp_path / "fit")
    fit.report(tmp_path / "fitted.html")
    sb.load(tmp_path / "fit").report(tmp_path / "with.html", data=ROWS)
    sb.load(tmp_path / "fit").report(tmp_path / "without.html")
    assert (tmp_path / "with.html").read_bytes() == (tmp_path / "fitted.html").read_bytes()
    without = (tmp_path / "without.html").read_text("utf-8")
    assert "Not checked" in without
    assert without.count("<img") == 1


def test_an_intercept_alone_and_a_path_that_cannot_be_written(tmp_path):
    fit = sb.fit_mean("y ~ 1", ROWS)
    for path in (tmp_path, tmp_path / "absent" / "report.html"):
        with pytest.raises(sb.InputError, match="Cannot write"):
            fit.report(path)
    with pytest.raises(sb.InputError, match="no column 'y'"):
        fit.report(tmp_path / "report.html", data=ROWS[["u"]])
    assert not list(tmp_path.iterdir())
    fit.report(tmp_path / "report.html")
    assert f"{ROWS['y'].mean():.2f}" in (tmp_path / "report.html").read_text("utf-8")
