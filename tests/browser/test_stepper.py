import re
from pathlib import Path

import pytest
from playwright.sync_api import expect

IMPORTS = "from tests.draw.programs import *\nfrom workbench.widgets import PassStepper"
RESIDUAL_NET = Path(__file__).with_name("fixtures") / "residual_net.before.onnx"


def press(stepper, name):
    stepper.get_by_role("button", name=name, exact=True).click()


def test_inception_is_stepped_through_its_passes_and_run_on_the_vm(lab):
    notebook = lab.open(
        IMPORTS,
        """module = wb.testing.with_weights(wb.testing.inception_v3.get_net(1, 1000, (3, 299, 299), "float32"))
image = np.random.default_rng(0).uniform(-1, 1, (1, 3, 299, 299)).astype("float32")
stepper = PassStepper(module, inputs=[image])
stepper""",
    )
    stepper = notebook.widget()
    expect(stepper.locator(".wb-headline h3")).to_have_text("SimplifyInference")
    expect(stepper.locator("[data-pane=before] .wb-card.wb-current")).to_contain_text("nn.batch_norm")
    expect(stepper.locator(".wb-rule").first).to_contain_text("×94")
    expect(stepper.locator(".wb-verdict")).to_contain_text("equivalent")
    notebook.screenshot("stepper-inception", stepper)
    expect(stepper.locator(".wb-change-name")).to_have_text(re.compile("^94 × batch_norm → "))
    press(stepper, "Next of these")
    expect(stepper.locator(".wb-position")).to_have_text("2 of 94")
    expect(stepper.locator("[data-pane=before] .wb-card.wb-current")).to_be_in_viewport(ratio=0.99)
    for name in notebook.run("print(*(step.name for step in stepper.trace.steps[1:]))").split():
        press(stepper, "Next pass")
        expect(stepper.locator(".wb-headline h3")).to_have_text(name)
    expect(stepper.locator("[data-pane=after] .wb-box-fused").first).to_be_visible()
    expect(stepper.locator(".wb-verdict")).to_contain_text("proved")
    notebook.run(
        """stepper.close()
executable = wb.vm.compile(stepper.trace.modules[-1], passes=[])
assert not executable.fallbacks
result = wb.vm.VirtualMachine(executable).invoke("main", image)
np.testing.assert_allclose(result, wb.run(module, [image], executor="interpreter"), rtol=1e-3)"""
    )


def test_from_a_trace_to_its_culprit_and_a_reduced_case_by_clicks(lab):
    pytest.importorskip("onnxoptimizer")
    notebook = lab.open(IMPORTS, f"PassStepper({str(RESIDUAL_NET)!r}, wb.optimizers.onnxoptimizer())")
    stepper = notebook.widget()
    press(stepper, "First bad pass")
    expect(stepper.locator(".wb-headline h3")).to_have_text("onnxoptimizer.fuse_pad_into_pool")
    culprit = stepper.locator("[data-pane=before] .wb-ring[data-title='nn.max_pool2d']")
    expect(culprit).to_be_in_viewport(ratio=0.99)
    expect(culprit).to_contain_text("culprit")
    evidence = stepper.get_by_label("Evidence")
    expect(evidence).to_contain_text("Counterexample")
    expect(evidence.locator("tr").nth(1).locator("td").nth(1)).to_have_text("0.0")
    expect(stepper.locator(".wb-tally")).to_have_text("1 bad")
    notebook.screenshot("stepper-culprit", stepper)
    evidence.get_by_role("button", name="n_maxpool_29").click()
    expect(stepper.locator(".wb-inspector")).to_contain_text("n_maxpool_29")

    press(stepper, "Reduce")
    expect(stepper.locator(".wb-notice")).to_contain_text("Reduced case")
    expect(stepper.locator("[data-pane=before] .wb-plain .wb-title")).to_have_text(["nn.pad", "nn.max_pool2d"])
    press(stepper, "Save case")
    expect(stepper.locator(".wb-notice")).to_contain_text("repro.py")
    assert (lab.folder / "reduced-case-1" / "model.onnx").is_file()
    with notebook.page.expect_download() as download:
        press(stepper, "Save report")
    assert "fuse_pad_into_pool" in download.value.path().read_text(encoding="utf-8")


def test_following_comparing_and_editing(lab):
    notebook = lab.open(IMPORTS, "stepper = PassStepper(epsilon_trace())\nstepper")
    page, stepper = notebook.page, notebook.widget()
    title, passes = stepper.locator(".wb-headline h3"), stepper.locator(".wb-pass-name b")
    before, after = stepper.locator("[data-pane=before]"), stepper.locator("[data-pane=after]")
    expect(stepper.locator(".wb-tally")).to_have_text("1 bad")

    notebook.click_node(after, "divide")
    stepper.get_by_label("Hide unchanged").check()
    expect(passes).to_have_text(["DeadCodeElimination", "DropTiny"])
    page.keyboard.press("]")
    expect(title).to_have_text("DropTiny")
    expect(stepper.locator(".wb-card.wb-selected .wb-title")).to_have_text(["divide", "divide"])

    notebook.hold_still()
    starts = [pane.locator(".wb-card").first.bounding_box()["y"] for pane in (before, after)]
    after.locator(".wb-canvas").press("Shift+ArrowDown")
    assert [pane.locator(".wb-card").first.bounding_box()["y"] + 80 for pane in (before, after)] == pytest.approx(
        starts
    )
    press(stepper, "Close the inspector")

    press(stepper, "Step through rewrites")
    expect(title).to_have_text("tiny_is_zero")
    press(stepper, "Back")
    stepper.get_by_label("Compare from").select_option("0")
    expect(before.locator(".wb-tone-red .wb-title")).to_have_text(["exp", "add"])
    stepper.get_by_role("tab", name="Text").click()
    expect(stepper.locator(".wb-removed").first).to_contain_text("%unused")
    notebook.screenshot("stepper-text", stepper)

    stepper.get_by_label("Run DropTiny").click()
    expect(stepper.locator(".wb-tally")).to_have_text("none bad")
    stepper.get_by_label("Hide unchanged").uncheck()
    stepper.get_by_label("Add a pass").select_option("FuseOps")
    expect(title).to_have_text("FuseOps")
    press(stepper, "Move FuseOps up")
    expect(passes).to_have_text(["FuseOps", "DeadCodeElimination", "FoldConstant", "DropTiny"])
    for name in ("FuseOps", "DeadCodeElimination", "FoldConstant"):
        stepper.get_by_label(f"Run {name}").click()
        notebook.settle()
    expect(stepper.get_by_role("alert")).to_contain_text("at least one pass")
    expect(stepper.get_by_label("Run FoldConstant")).to_be_checked()
