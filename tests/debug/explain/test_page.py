"""The report in a browser, with no network."""

import platform
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

import baton
from tests.debug.explain.reports import AWKWARD, LAYERS, layered
from tests.frontends.onnx.models import model_of
from tests.support import require_programs

QUIET = ["gpu", "quic", "background-networking", "component-update", "sync"]
PATIENCE = 60_000
OTHER_CPU = "aarch64" if platform.machine() in ("x86_64", "AMD64") else "x86_64"


@pytest.fixture(scope="module")
def browser():
    require_programs("chromium")
    expect.set_options(timeout=PATIENCE)
    with sync_playwright() as playwright:
        flags = [f"--disable-{name}" for name in QUIET]
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"), args=flags)


@pytest.fixture
def opened(browser, tmp_path):
    """Opens a model's report. It must ask for nothing but itself, and raise no error."""
    page, complaints = browser.new_page(viewport={"width": 1400, "height": 900}, offline=True), []
    page.set_default_timeout(PATIENCE)
    page.on("pageerror", complaints.append)
    page.on("console", lambda message: complaints.append(message.text))
    page.on("request", lambda request: request.is_navigation_request() or complaints.append(request.url))

    def open_report(model, **options):
        page.goto(baton.explain(model, tmp_path / "a réport.html", threads=1, **options).as_uri())
        return page

    yield open_report
    page.close()
    assert not complaints


def find(page, name):
    page.fill("#search", name)
    page.press("#search", "Enter")


def test_a_tour_of_a_timed_model(opened):
    page = opened(layered(), seconds=0.05)
    shares = [float(text.strip("%")) for text in page.locator("#ranking .share").all_text_contents()]
    assert len(shares) == 3 and shares == sorted(shares, reverse=True)
    assert sum(shares) == pytest.approx(100, abs=0.3)
    expect(page.locator("#roofline")).to_contain_text("peak")
    assert page.locator(".point").count() >= 2

    steps = page.locator("#graph .step")
    expect(steps).to_have_count(3)
    page.get_by_text(f"\N{MULTIPLICATION SIGN}{LAYERS} · unfold").click()
    expect(steps).to_have_count(1 + 2 * LAYERS)
    page.locator(".folder").click()

    # The folded block turns to the copy that was asked for.
    find(page, AWKWARD)
    expect(page.locator("#details li.chosen code")).to_have_text(AWKWARD)
    expect(page.locator("#graph .chosen text.dim")).to_have_text(AWKWARD)
    expect(page.locator("#ranking .chosen b")).to_have_text("MatMul · Relu")
    expect(page.locator("b", has_text='é"')).to_have_count(0)
    page.locator("#graph .chosen .opener").click()
    expect(page.locator(".member text")).to_have_text(["packed_matmul", "maximum"])
    for tab, text in {"Loop IR": "for lane in vectorize(", "Assembly": "maximum.kernel.body:"}.items():
        page.get_by_role("tab", name=tab).click()
        expect(page.locator("#details .code")).to_contain_text(text)

    page.get_by_role("tab", name="Memory").click()
    expect(page.locator(".value")).to_have_count(2 * LAYERS)
    page.locator(".value").first.click()
    expect(page.locator("#details h2")).to_contain_text("Neg")

    find(page, "SCALE2")
    expect(page.locator("#diff h2")).to_contain_text("fold_scales")
    expect(page.locator("#diff .removed.chosen")).to_contain_text("multiply(")
    expect(page.locator("#diff small", has_text=AWKWARD).first).to_have_text(AWKWARD)
    page.fill("#search", "nothing of the kind")
    expect(page.locator("#matches")).to_contain_text("No node has this name")


def test_a_model_with_branches_that_cannot_run_here(opened):
    branches = "then_branch = a () => (t) { [yes] t = Exp(x) }, else_branch = b () => (e) { [no] e = Neg(x) }"
    model = model_of("float[n] x, bool c", f"y = If<{branches}>(c)")
    page = opened(model, target=f"llvm -mtriple={OTHER_CPU}-linux-gnu")
    expect(page.locator("#roofline")).to_contain_text(
        "Nothing was timed. The model cannot run on this machine"
    )
    expect(page.locator("#ranking")).not_to_contain_text("GFLOP/s")
    for name in ("yes", "no"):
        find(page, name)
        expect(page.locator("#graph .step text.dim")).to_have_text([name])
    for view, text in {"Passes": "operators", "Memory": "there is no arena"}.items():
        page.get_by_role("tab", name=view).click()
        expect(page.locator("main")).to_contain_text(text)
