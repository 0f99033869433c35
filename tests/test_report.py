"""The report, as a browser shows it."""

import base64
import os
import shutil
from xml.etree import ElementTree

import pytest
from kinds import BLOOD, mixed_rows
from playwright.sync_api import sync_playwright

import semibayes as sb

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
    expected = fit.coef().sort_values("term", kind="stable")
    for cells, row in zip(sorted(shown, key=lambda cells: cells[0]), expected.itertuples(), strict=True):
        assert cells[0] == row.term
        assert [float(cell) for cell in cells[-4:]] == pytest.approx(row[-4:], abs=0.06 * row.sd)
    p_values = page.get_by_role("region", name="Tests of the curves").locator("td:last-child").all_inner_texts()
    assert [float(p.removeprefix("< ")) for p in p_values] == pytest.approx(fit.curve_tests()["p_value"], abs=1e-3)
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
