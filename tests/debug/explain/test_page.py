"""The report in a browser, with no network."""

import platform
import shutil
import sys
from dataclasses import replace

import numpy as np
import onnx
import pytest
from playwright.sync_api import expect, sync_playwright

import baton
from baton.cli.main import main
from baton.debug.explain.roofs import Roofs
from baton.debug.explain.timing import measure
from tests.debug.explain.reports import AWKWARD, LAYERS, filtered, inputs_that_keep, layered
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
def page(browser):
    """A laptop's window. What is opened in it must ask for nothing but itself, and raise no error."""
    page, complaints = browser.new_page(viewport={"width": 1280, "height": 800}, offline=True), []
    page.set_default_timeout(PATIENCE)
    page.on("pageerror", complaints.append)
    page.on("console", lambda message: complaints.append(message.text))
    page.on("request", lambda request: request.is_navigation_request() or complaints.append(request.url))
    yield page
    page.close()
    assert not complaints


@pytest.fixture
def opened(page, tmp_path):
    def open_report(model, **options):
        page.goto(baton.explain(model, tmp_path / "a réport.html", threads=1, **options).as_uri())
        return page

    return open_report


@pytest.fixture(scope="module")
def segmented_report(tmp_path_factory):
    """The command writes it, so that the nearest caller outside Baton is the command-line library."""
    folder = tmp_path_factory.mktemp("segmented")
    onnx.save(filtered(), model := folder / "m.onnx")
    np.savez(inputs := folder / "in.npz", **inputs_that_keep(100))
    words = ["baton", "explain", str(model), "-i", str(inputs), "--seconds", "0.05", "--threads", "1"]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sys, "argv", words)
        patch.setattr("warnings.formatwarning", None)
        with pytest.raises(SystemExit, match=r"^0$"):
            main()
    return model.with_suffix(".html").as_uri()


@pytest.fixture
def segmented(page, segmented_report):
    page.goto(segmented_report)
    return page


@pytest.fixture(scope="module")
def large_report(tmp_path_factory):
    """A graph that is wider than its panel, with a repeated block that is taller than the window."""
    body, last = [], "x"
    for block in "ab":
        for i in range(10):
            body += [
                f"[Softmax{block}_{i}] s{block}{i} = Softmax({last}); t{block}{i} = Transpose(s{block}{i})"
            ]
            last = f"t{block}{i}"
        body += [f"c{block} = CumSum({last}, axis)"]
        last = f"c{block}"
    body += [f"[term{i}] t{i} = MatMul({last}, z{i})" for i in range(5)]
    body += ["[total] y = Sum(t0, t1, t2, t3, t4)"]
    inputs = ", ".join(["float[16, 16] x", *(f"float[16, 16] z{i}" for i in range(5))])
    model, path = model_of(inputs, ";".join(body), axis=0), tmp_path_factory.mktemp("large") / "r.html"
    return baton.explain(model, path, threads=1, seconds=0.01, opt_level=0).as_uri()


@pytest.fixture
def large(page, large_report):
    page.goto(large_report)
    return page


def is_in_sight(locator):
    """Whether all of it is inside the panel that scrolls it."""
    return locator.evaluate(
        """element => {
            const inner = element.getBoundingClientRect();
            const outer = element.closest(".scroll").getBoundingClientRect();
            return inner.top >= outer.top && inner.bottom <= outer.bottom
                && inner.left >= outer.left && inner.right <= outer.right;
        }"""
    )


def resize(page, width, height):
    page.set_viewport_size({"width": width, "height": height})
    # The page hears of it before the next frame is drawn.
    page.evaluate("new Promise((done) => requestAnimationFrame(() => requestAnimationFrame(done)))")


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
    for tab, text in {"Loop IR": "for lane in vectorize(", "Assembly": "maximum_kernel.body:"}.items():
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


def test_a_search_finds_the_kernel_that_works_and_not_the_conversion_before_it(opened):
    # Each Mul's second operand is first converted to the convolution's layout, under the Mul's name.
    body = """[conv] c = Conv(x, w); [pool] p = MaxPool<kernel_shape=[2, 2]>(c); [gate] y = Mul(p, g)
        [again] z = Mul(c, h); u = Conv(z, w); v = Conv(h, w)"""
    inputs = "float[1, 32, 8, 8] x, float[1, 32, 7, 7] g, float[1, 32, 8, 8] h"
    page = opened(model_of(inputs, body, "y, u, v", w=np.ones((32, 32, 1, 1), "float32")), seconds=0)
    assert page.evaluate("report.sources.find((x) => x.name === 'again').steps.length") > 1
    for name, operator in {
        "conv": "conv",
        "pool": "max_pool",
        "gate": "multiply",
        "again": "multiply",
    }.items():
        find(page, name)
        expect(page.locator("#details li.chosen small")).to_contain_text(operator)


def test_a_kernel_whose_extent_depends_on_data_is_on_the_roofline(segmented):
    find(segmented, "product")
    expect(segmented.locator(".point.chosen title")).to_contain_text("MatMul")
    expect(segmented.locator("#details")).to_contain_text("any = 100")
    # 2 * 100 * 64 * 256, and 4 * (100 * 64 + 64 * 256 + 100 * 256).
    expect(segmented.locator("#details")).to_contain_text("3.28 M operations and moves 194 kB")


@pytest.mark.parametrize(("ratio", "reason"), [(2, "outside kernels"), (0.5, "one by one"), (1.1, None)])
def test_the_header_explains_a_run_that_differs_from_the_sum_of_its_steps(opened, monkeypatch, ratio, reason):
    def measure_steps_of_10_microseconds(*arguments):
        timing = measure(*arguments)
        steps = {place: replace(step, seconds=1e-5) for place, step in timing.steps.items()}
        return replace(timing, steps=steps, latency=ratio * 1e-5 * len(steps))

    monkeypatch.setattr("baton.api.explain.measure", measure_steps_of_10_microseconds)
    monkeypatch.setattr("baton.debug.explain.timing.measure_roofs", lambda *_: Roofs(1e11, 1e10, 1e11))
    page = opened(filtered(), inputs=inputs_that_keep(5), seconds=0.001)
    total = f"{10 * page.evaluate('sum(report.segments, (x) => x.steps.length)')} µs"
    expect(page.locator("#figures div", has_text="in its steps").locator("dd")).to_have_text(total)
    if reason:
        expect(page.locator("#gap")).to_contain_text(f"add up to {total}")
        expect(page.locator("#gap")).to_contain_text(reason)
    expect(page.locator("#gap")).to_be_visible(visible=bool(reason))


def test_the_roofline_says_how_much_of_the_time_it_leaves_out(opened, monkeypatch):
    def measure_equal_steps(*arguments):
        timing = measure(*arguments)
        return replace(timing, steps={at: replace(x, seconds=1e-5) for at, x in timing.steps.items()})

    monkeypatch.setattr("baton.api.explain.measure", measure_equal_steps)
    page = opened(model_of("float[8, 8] x", "a = Exp(x); b = Transpose(x)", "a, b"), seconds=0.001)
    expect(page.locator(".left-out")).to_contain_text("50.0% of the time (no arithmetic")


def test_inputs_and_outputs_are_found_and_no_source_is_a_line_of_python(segmented):
    for name, fate in {"drop": "input · read by", "y": "output · written by", "idle": "no kernel"}.items():
        segmented.fill("#search", name)
        expect(segmented.get_by_role("listbox").get_by_role("option").first).to_contain_text(fate)
    for name in ("drop", "x", "y"):
        find(segmented, name)
        expect(segmented.locator(".port.found .name")).to_have_text(name)
    expect(segmented.locator("#details h2")).to_contain_text("Softmax")
    segmented.fill("#search", ".py")
    expect(segmented.locator("#matches")).to_contain_text("No node has this name")


def test_a_value_between_segments_is_named_after_its_node_and_leads_to_it(segmented):
    find(segmented, "product")
    assert set(segmented.locator(".port .name").all_text_contents()) == {"x", "invert", "y"}
    segmented.locator(".port.linked").first.click()
    expect(segmented.locator("#segment option:checked")).to_contain_text("Segment 0")
    expect(segmented.locator("#details .sources")).to_contain_text("invert")

    find(segmented, "product")
    segmented.get_by_role("tab", name="Passes").click()
    segmented.locator("#passes tr", has_text="fuse").first.click()
    expect(segmented.locator(".diff")).to_contain_text("%invert")
    expect(segmented.locator(".diff")).not_to_contain_text("%value")


def test_zooming_and_resizing_keep_the_chosen_step_in_sight(large):
    find(large, "term4")
    for name in ["Zoom in"] * 4 + ["Zoom out"] * 7:
        before = large.locator("#graph .chosen").bounding_box()["width"]
        large.get_by_label(name).click()
        assert large.locator("#graph .chosen").bounding_box()["width"] != before
        assert is_in_sight(large.locator("#graph .chosen"))
    resize(large, 1150, 450)
    assert is_in_sight(large.locator("#graph .chosen"))


@pytest.mark.parametrize(("tab", "listing"), [("Assembly", "#details .scroll"), ("Passes", ".diff")])
def test_resizing_keeps_the_place_in_a_listing(large, tab, listing):
    find(large, "term0")
    large.get_by_role("tab", name=tab).click()
    large.wait_for_function(f"document.querySelector('{listing}').scrollHeight > 1200")
    large.locator(listing).evaluate("element => element.scrollTop = 300")
    resize(large, 1280, 700)
    if tab == "Assembly":
        large.locator("#widen").click()
    assert large.locator(listing).evaluate("element => element.scrollTop") == 300


def test_a_small_window_shows_whole_names_and_the_unfold_button(large):
    names = large.locator("#ranking td b")
    assert names.count() > 5
    assert names.evaluate_all("names => names.filter((x) => x.scrollWidth > x.clientWidth).length") == 0
    find(large, "Softmaxb_5")
    assert not is_in_sight(large.locator("#graph .block").first)
    assert is_in_sight(large.locator(".folder").first)
    folded = large.locator("#graph .step").count()
    large.get_by_role("button", name="Unfold all").click()
    assert large.locator("#graph .step").count() > folded and is_in_sight(large.locator("#graph .chosen"))


def test_the_address_holds_the_selection(segmented, segmented_report):
    page = segmented
    find(page, "squash")
    page.get_by_role("tab", name="Loop IR").click()
    page.reload()
    expect(page.locator("#details h2")).to_contain_text("Softmax")
    expect(page.get_by_role("tab", selected=True)).to_have_text(["Kernels", "Loop IR"])

    page.get_by_role("tab", name="Passes").click()
    page.locator("#passes tr", has_text="own_results").click()
    page.reload()
    expect(page.locator("#diff h2")).to_contain_text("own_results")
    page.go_back()
    page.go_back()
    expect(page.get_by_role("tab", selected=True)).to_have_text(["Kernels", "Loop IR"])

    page.goto(f"{segmented_report}#view=Lost&segment=99&step=length&tab=x&pass=-1&node=1e9")
    expect(page.locator("#details h2")).to_contain_text("#1")
    expect(page.get_by_role("tab", selected=True)).to_have_text(["Kernels", "Schedule"])


def test_tab_crosses_the_page_in_a_few_stops_and_a_choice_keeps_the_focus(large):
    large.get_by_role("tab", name="Memory").focus()
    large.keyboard.press("Enter")
    expect(large.get_by_role("tab", name="Memory")).to_be_focused()
    large.get_by_role("tab", name="Kernels").click()
    find(large, "term0")
    large.fill("#search", "term")
    panels = []
    while "details" not in panels and len(panels) < 12:
        large.keyboard.press("Tab")
        panels.append(large.evaluate("document.activeElement.closest('.panel')?.id"))
    assert list(dict.fromkeys(panels)) == ["graph-panel", "time-panel", "details"]
    expect(large.locator("#matches")).to_be_hidden()

    large.locator("#ranking tbody tr").first.click()
    large.keyboard.press("ArrowDown")
    expect(large.locator("#details h2")).to_contain_text("#2 ")
    expect(large.locator("#ranking tbody tr").nth(1)).to_be_focused()
    find(large, "Softmaxa_0")
    large.locator("#graph .chosen").focus()
    large.keyboard.press("ArrowDown")
    assert "step=1&" in large.url
    expect(large.locator("#graph .chosen")).to_be_focused()


def test_escape_closes_the_matches_then_leaves_the_search_then_narrows_the_panel(segmented):
    page = segmented
    page.locator("#widen").click()
    page.keyboard.press("/")
    page.keyboard.type("prod")
    expect(page.locator("#matches")).to_be_visible()
    page.keyboard.press("Escape")
    expect(page.locator("#matches")).to_be_hidden()
    expect(page.locator("#search")).to_have_value("prod")
    page.keyboard.press("Escape")
    expect(page.locator("#search")).to_have_value("")
    expect(page.locator("#ranking .chosen")).to_be_focused()
    expect(page.locator("#graph")).to_be_hidden()
    page.keyboard.press("Escape")
    expect(page.locator("#graph")).to_be_visible()

    page.fill("#search", "squash")
    page.get_by_role("listbox").get_by_role("option").click()
    expect(page.locator("#details h2")).to_contain_text("Softmax")
