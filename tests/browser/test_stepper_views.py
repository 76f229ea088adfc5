"""What the stepper and the graph show: at any width, by name, in text, and of steps that go wrong."""

import re
import shutil

import nbformat
import pytest
from playwright.sync_api import expect

from tests.widgets.driving import DATA

IMPORTS = "from tests.draw.programs import *\nfrom workbench.widgets import *"
ROOM = "(notebook) => notebook.closest('.jp-WindowedPanel').clientHeight"


def press(widget, name):
    widget.get_by_role("button", name=name, exact=True).click()


def find(pane, text):
    pane.get_by_label("Search nodes").fill(text)
    pane.page.keyboard.press("Enter")


def is_uncovered(element):
    """Whether its middle is on the screen with nothing over it."""
    return element.evaluate(
        """(element) => {
          const { x, y, width, height } = element.getBoundingClientRect();
          return element.contains(document.elementFromPoint(x + width / 2, y + height / 2));
        }"""
    )


@pytest.mark.parametrize("width", [900, 1280])
def test_it_fits_beside_the_file_browser(lab, width):
    notebook = lab.open(IMPORTS, "PassStepper(epsilon_trace())")
    notebook.resize(width, 720, has_file_browser=True)
    stepper = notebook.widget()
    press(stepper, "First bad pass")
    stepper.get_by_label("Evidence").get_by_role("button").first.click()
    expect(stepper.locator(".wb-inspector")).to_be_visible()
    notebook.hold_still()
    assert stepper.bounding_box()["height"] <= notebook.page.locator(".jp-Notebook").evaluate(ROOM)
    for side in ("before", "after"):
        pane = stepper.locator(f"[data-pane={side}]")
        pane.scroll_into_view_if_needed()
        assert pane.bounding_box()["width"] > 220
        assert all(is_uncovered(pane.get_by_role("button", name=name)) for name in ("SVG", "PNG"))
        title = pane.locator(".wb-card.wb-selected .wb-title")
        assert is_uncovered(title) and title.bounding_box()["height"] > 9
    assert stepper.evaluate("(root) => root.scrollWidth <= root.clientWidth")
    notebook.screenshot(f"stepper-{width}", stepper)
    if width == 900:
        press(stepper, "Passes: 1 bad")
    stepper.locator(".wb-pass-name").first.click()
    expect(stepper.locator(".wb-headline h3")).to_have_text("DeadCodeElimination")
    expect(stepper.locator(".wb-rail")).to_be_visible(visible=width > 900)


def test_quick_clicks_each_make_a_move(lab):
    notebook = lab.open(IMPORTS, "stepper = PassStepper(epsilon_trace(), step=0)\nstepper")
    stepper = notebook.widget()
    expect(stepper.locator(".wb-tally")).to_have_text("1 bad")
    with notebook.outrunning_the_kernel():
        press(stepper, "Next pass")
        press(stepper, "Next pass")
    expect(stepper.locator(".wb-headline h3")).to_have_text("DropTiny")
    with notebook.outrunning_the_kernel():
        press(stepper, "Move DropTiny up")
        press(stepper, "Move DropTiny up")
    expect(stepper.locator(".wb-pass-name b")).to_have_text(["DropTiny", "DeadCodeElimination", "FoldConstant"])


def test_steps_that_change_nothing_collapse(lab):
    notebook = lab.open(
        IMPORTS,
        "idle = [wb.transform.FoldConstant()]\n"
        "PassStepper(epsilon_trace().retrace([*idle * 30, drop_tiny_addend(), *idle * 39]))",
    )
    stepper = notebook.widget()
    rows = stepper.locator(".wb-pass-name b, .wb-folded-passes span")
    expect(rows).to_have_text(["30 steps with no change", "DropTiny", "39 steps with no change"])
    expect(stepper.locator(".wb-toolbar")).to_contain_text("Step 31 of 70")
    rows.first.click()
    expect(rows).to_have_count(32)


def test_weights_values_and_outputs_are_shown_and_found_by_name(lab):
    notebook = lab.open(IMPORTS, "GraphView(wb.from_onnx(named_model()))")
    view = notebook.widget()
    inspector, selected = view.locator(".wb-inspector"), view.locator(".wb-card.wb-selected")
    find(view, "encoder.kernel")
    expect(selected).to_contain_text(re.compile("multiply.*encoder.kernel"))
    expect(inspector).to_contain_text("encoder.kernel")
    find(view, "hidden_state")
    expect(selected).to_contain_text("nn.relu")
    expect(inspector).to_contain_text("hidden_state")
    view.get_by_label("Search nodes").fill("logits")
    expect(view.get_by_role("option").locator("b")).to_have_text(["tanh", "output"])
    expect(view.locator(".wb-card[data-title=output]")).to_contain_text("logits")


def test_fusion_marks_one_line_a_group_and_the_text_scrolls_to_the_selection(lab):
    notebook = lab.open(
        IMPORTS,
        f"stepper = PassStepper(wb.load({str(DATA / 'resnet.onnx')!r}), step=-1, height=420)\nstepper",
    )
    stepper = notebook.widget()
    find(stepper.locator("[data-pane=after]"), "/fc/Gemm dense")
    expect(stepper.locator(".wb-inspector h3")).to_have_text("nn.dense")
    stepper.get_by_role("tab", name="Text").click()
    expect(stepper.locator(".wb-added code")).to_have_text([re.compile(r"^\s*// fused")] * 13)
    expect(stepper.locator(".wb-removed")).to_have_count(0)
    line = stepper.locator(".wb-text .wb-selected[data-side=after]")
    expect(line).to_contain_text("nn.dense")
    expect(line).to_be_in_viewport(ratio=0.9)
    notebook.run("stepper.selection = stepper.view.after.search('max_pool2d')[0]")
    expect(line.last).to_contain_text("nn.max_pool2d")
    expect(line.last).to_be_in_viewport(ratio=0.9)


def test_the_text_unfolds_to_a_selected_node_far_from_any_change(lab):
    notebook = lab.open(
        IMPORTS,
        "stepper = PassStepper(wb.debug.Trace.of_pair(chain(3000), chain(3000, edits=[5])))\n"
        "stepper.mode = 'text'\nstepper",
    )
    line = notebook.widget().locator(".wb-text .wb-selected[data-side=before]")
    notebook.run("stepper.selection = stepper.view.before.search('add')[2000]")
    expect(line).to_contain_text("2000f")
    expect(line).to_be_in_viewport(ratio=0.9)


def test_folded_cards_count_their_changes_on_both_sides(lab):
    notebook = lab.open(
        IMPORTS, "PassStepper(wb.debug.Trace.of_pair(chain(400), chain(400, dropped=range(5, 400, 10))))"
    )
    stepper = notebook.widget()
    expect(stepper.locator("[data-pane=before] .wb-gap .wb-badge")).to_have_text("33 removed")
    expect(stepper.locator("[data-pane=after] .wb-gap .wb-badge")).to_have_text("33 changes")


def test_identical_changes_are_one_stop_and_the_bad_one_comes_first(lab):
    notebook = lab.open(IMPORTS, "PassStepper(one_wrong_of_many())")
    stepper = notebook.widget()
    groups, current = stepper.locator(".wb-change-group"), stepper.locator(".wb-change-group[aria-current=true]")
    expect(groups).to_have_text([re.compile("^✕ differsmultiply → add$"), re.compile("11 × multiply → add")])
    expect(current).to_contain_text("differs")
    expect(stepper.locator(".wb-proved-regions")).to_have_text(re.compile(r"\d+ of 12 regions proved"))
    press(stepper, "Next change")
    expect(current).to_contain_text("1 of 11")
    notebook.page.keyboard.press("Shift+P")
    expect(current).to_contain_text("11 of 11")
    expect(stepper.locator(".wb-why")).to_be_visible()
    notebook.screenshot("stepper-groups", stepper)
    stepper.locator(".wb-proved-regions").click()
    expect(current).to_contain_text("differs")
    expect(stepper.locator("[data-pane=before] .wb-card.wb-current")).to_contain_text("culprit")


def test_an_ill_typed_result_is_drawn_with_its_error_and_a_crash_has_no_after(lab):
    notebook = lab.open(
        IMPORTS,
        """@wb.transform.rule(wb.transform.is_op("nn.relu")(wb.transform.wildcard("x")))
def mistype(relu, x):
    return wb.tanh(x + wb.const(np.ones(7, "float32")))

PassStepper(small_cnn(), wb.transform.RulePass(mistype))""",
        "PassStepper(small_cnn(), wb.transform.module_pass(lambda module: 1 / 0))",
    )
    stepper = notebook.widget()
    expect(stepper.locator(".wb-verdict")).to_have_text("✕ invalid")
    faulty = stepper.locator("[data-pane=after] .wb-ring")
    expect(faulty).to_contain_text(re.compile("add.*type error"))
    expect(faulty).to_be_in_viewport(ratio=0.99)
    expect(stepper.locator("[data-pane=after] [data-title='nn.relu']")).to_have_count(0)
    notebook.screenshot("stepper-ill-typed", stepper)
    after = notebook.widget(1).locator("[data-pane=after]")
    expect(after.get_by_text("no program")).to_be_visible()
    expect(after.locator(".wb-card:visible")).to_have_count(0)


def test_a_comparison_of_backends_names_its_sides_and_is_reduced(lab):
    notebook = lab.open(
        f"{IMPORTS}\nfrom tests.debug.test_compare_backends import PROGRAM, FusesWrongly",
        "PassStepper(wb.compare_backends(PROGRAM, 'interpreter', FusesWrongly()))",
    )
    stepper = notebook.widget()
    expect(stepper.locator(".wb-snapshot")).to_have_text(["interpreter", "fuses wrongly"])
    expect(stepper.locator(".wb-comparison th")).to_have_text(["At", "interpreter", "fuses wrongly"] * 2)
    notebook.screenshot("stepper-backends", stepper)
    expect(stepper.locator("[data-pane=after] .wb-ring .wb-title")).to_have_text(["multiply", "tanh"])
    expect(stepper.locator(".wb-actions button")).to_have_text(["Swap", "Reduce"])
    press(stepper, "Reduce")
    expect(stepper.locator("[data-pane=after] .wb-plain .wb-title")).to_have_text(["multiply", "tanh"])


def test_notebook_4_shows_the_culprits_values_as_its_prose_says(lab):
    cells = [
        cell.source for cell in nbformat.read(DATA.parent / "4-write-a-pass.ipynb", 4).cells if cell.cell_type == "code"
    ]
    stepper = lab.open(*cells[: cells.index("PassStepper(trace)") + 1]).widget()
    rows = stepper.get_by_label("Evidence").locator("section").first.locator("tr:has(td)")
    expect(rows).to_have_count(4)
    for row in rows.all_inner_texts():
        before, after = map(float, row.split("\t")[1:])
        assert before <= 0 <= after and before != after


def test_save_case_keeps_the_edits_to_the_passes(lab):
    notebook = lab.open(IMPORTS, "PassStepper(epsilon_trace())")
    stepper = notebook.widget()
    press(stepper, "First bad pass")
    press(stepper, "Reduce")
    expect(stepper.locator(".wb-pass-name b")).to_have_text(["DropTiny"])
    stepper.get_by_label("Add a pass").select_option("FuseOps")
    press(stepper, "Move FuseOps up")
    press(stepper, "Save case")
    expect(stepper.locator(".wb-notice")).to_contain_text("repro.py")
    folder = re.search(r"reduced-case-\d+", stepper.locator(".wb-notice").inner_text())[0]
    script = (lab.folder / folder / "repro.py").read_text(encoding="utf-8")
    shutil.rmtree(lab.folder / folder)
    assert re.search(r"FuseOps\(.*DropTiny", script, re.DOTALL)


def test_an_uploaded_pair_is_put_in_order_swapped_and_reduced(lab, tmp_path):
    for name, side in (("original", "before"), ("optimized", "after")):
        shutil.copy(DATA / f"add_tiny_epsilon.{side}.onnx", tmp_path / f"{name}.onnx")
    (tmp_path / "graph.png").write_bytes(b"\x89PNG\r\n\x1a\n")
    notebook = lab.open(IMPORTS, "bench = Workbench(small_cnn())\nbench")
    picker = notebook.widget().locator("input[type=file]")
    picker.set_input_files(tmp_path / "graph.png")
    expect(notebook.widget().get_by_role("alert")).to_contain_text("graph.png is not a program")
    picker.set_input_files([tmp_path / "optimized.onnx", tmp_path / "original.onnx"])
    stepper = notebook.page.locator(".wb-stepper")
    expect(stepper.locator(".wb-headline h3")).to_have_text("original.onnx → optimized.onnx")
    press(stepper, "Reduce")
    expect(stepper.locator(".wb-notice")).to_contain_text("Reduced case")
    expect(stepper.locator(".wb-verdict")).to_have_text("✕ differs")
    press(stepper, "Back")
    press(stepper, "Swap")
    expect(stepper.locator(".wb-headline h3")).to_have_text("optimized.onnx → original.onnx")
    assert notebook.run("print(wb.analysis.op_counts(bench.module)['add'])") == "0"
