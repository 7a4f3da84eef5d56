"""report.html, in headless Chromium."""

import shutil

import pytest

from tests.support.reports import ODD_NAME
from trtbuild import text
from trtbuild.report import html

QUIET = ["--disable-quic", "--disable-background-networking", "--disable-component-update", "--disable-sync"]


@pytest.fixture(scope="module")
def browser():
    playwright = pytest.importorskip("playwright.sync_api")
    path = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
    if path is None:
        pytest.skip("Chromium is not installed, so report.html was not tested in a browser")
    with playwright.sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=path, args=["--disable-gpu", *QUIET])
        yield browser
        browser.close()


@pytest.fixture
def visit(browser):
    """Opens a page. No page may log an error, or ask for anything but itself."""
    page, complaints = browser.new_page(), []
    page.on("pageerror", complaints.append)
    page.on("console", lambda message: complaints.append(message.text))
    page.on("request", lambda request: request.is_navigation_request() or complaints.append(request.url))

    def visit(path):
        page.goto(path.as_uri())
        return page

    yield visit
    page.close()
    assert not complaints


def written(folder, report, layers=None):
    (folder / "report.html").write_text(html.render(report, layers), encoding="utf-8")
    return folder / "report.html"


def test_the_page_of_a_build(visit, net, report):
    page = visit(net.engine.with_name("report.html"))
    assert page.inner_text("h1") == "Engine built, graph verified, engine not run"
    assert "9 of 33 sizes run" in page.inner_text("#sizes")
    assert page.locator(".strip", has_text="height").locator("rect").count() == 9
    assert "passed" in page.inner_text("#errors")
    assert "not the engine" in page.inner_text("#cpu-baseline h2")
    assert not page.locator("#latency").count()

    page.fill("#search", "maxpool")
    assert page.locator("#rows .layer").count() == 1
    page.click("#rows .layer")
    assert "kernel_shape=[4, 4]" in page.inner_text("#detail")
    page.click("#detail button:has-text('Conv')")
    assert page.inner_text("#rows .chosen").startswith("Conv")


def test_both_themes_and_a_phone(visit, oddly_named):
    page = visit(oddly_named.engine.with_name("report.html"))
    page.set_viewport_size({"width": 360, "height": 700})
    assert page.evaluate("() => document.documentElement.scrollWidth") <= 360
    backgrounds = set()
    for scheme in ("light", "dark"):
        page.emulate_media(color_scheme=scheme)
        backgrounds.add(page.evaluate("() => getComputedStyle(document.body).backgroundColor"))
    assert len(backgrounds) == 2


def test_a_failure_leads_with_its_cause_and_remedy(visit, failed):
    page = visit(failed / "report.html")
    assert page.inner_text("h1") == "Failed at shapes"
    assert "Use the nearest size that runs" in page.inner_text("header + #error")
    assert page.locator("#rows .layer").count()


def test_measured_latency_is_plotted(visit, timed, tmp_path):
    page = visit(written(tmp_path, timed))
    assert page.inner_text("#latency h2") == "The engine on Test GPU"
    heights = [bar.bounding_box()["height"] for bar in page.locator(".histogram i").all()]
    assert len(heights) == 3 and heights[0] == pytest.approx(2 * heights[1], abs=1)


def test_a_run_on_a_simulated_gpu_shows_the_engines_error_and_times(visit, simulate, built):
    simulate("10.16")
    graph = "g (float[1, 8] x) => (float[1, 8] y) { y = Relu(x) }"
    result = built(graph, benchmark={"duration": "20ms", "warm_up": "5ms", "layers": True})
    page = visit(result.engine.with_name("report.html"))
    assert page.locator("header.passed").count() == 1
    assert "passed" in page.inner_text("#engine-errors")
    assert "1x8" in page.inner_text("#latency")


def test_two_axes_that_depend_on_each_other_are_drawn_as_a_plane(visit, built):
    graph = "g (float[h, w] x) => (float[?, 4] y) { y = Reshape(x, rows) }"
    span = {"min": [1, 4], "opt": [4, 4], "max": [8, 8]}
    result = built(graph, weights={"rows": [-1, 4]}, profiles=[{"x": span}], verify=False)
    valid = sum(h * w % 4 == 0 for h in range(1, 9) for w in range(4, 9))
    assert f"{valid} of 40 sizes run" in visit(result.engine.with_name("report.html")).inner_text(".plane")


def test_names_stay_text(visit, oddly_named):
    page = visit(oddly_named.engine.with_name("report.html"))
    page.fill("#search", "<img")
    page.click("#rows .layer")
    assert text.visible(ODD_NAME) in page.text_content("#tensors")
    assert "</script><img src=x" in page.inner_text("#detail")
    assert (page.locator("img").count(), page.locator("script").count()) == (0, 2)


def test_a_table_of_fifty_thousand_layers_draws_only_those_in_view(visit, report, tmp_path):
    count = 50_000
    tensors = [{"name": f"t{index}", "dtype": "float32", "shape": ["n"]} for index in range(count + 1)]
    nodes = [
        {"name": f"layer{index}", "op": "Relu", "inputs": [tensors[index]], "outputs": [tensors[index + 1]]}
        | {"attributes": {}, "parameters": 0}
        for index in range(count)
    ]
    totals = {"nodes": count, "parameters": 0, "weight_bytes": 0}
    layers = {"inputs": tensors[:1], "outputs": tensors[-1:], "nodes": nodes, "totals": totals}
    page = visit(written(tmp_path, report, layers))
    page.evaluate("() => { document.getElementById('viewport').scrollTop = 1e9 }")
    page.wait_for_selector("#rows >> text=layer49999")
    assert page.locator("#rows .layer").count() < 40
    page.fill("#search", "layer3141")
    assert page.inner_text("#found") == "11 of 50,000"


def test_the_kernels_show_the_users_nodes_and_only_measured_times(tmp_path, visit, report, timed):
    (first, *_), runs = report["stages"]["engine"]["plan"]["layers"], timed["stages"]["benchmark"]["runs"]
    section = visit(written(tmp_path, timed)).inner_text("#plan")
    assert "MaxPool_1" in section
    assert "Measured ms" not in section
    runs[0] |= {"corners": ["opt"], "layers": [{"name": first["name"], "mean_ms": 0.125}]}
    assert visit(written(tmp_path, timed)).inner_text("#plan tbody tr").split()[-1] == "0.125"
