import re

import numpy as np
from playwright.sync_api import expect

from workbench.widgets.lab import shipped_notebooks

DATA = shipped_notebooks() / "data"


def open_panel(lab, program):
    """`program` is the name of an example's file, or Relay text."""
    subject = f"wb.parse({program!r})" if "{" in program else repr(str(DATA / program))
    nb = lab.open(f"import workbench as wb\nfrom workbench.widgets import VMPanel\npanel = VMPanel({subject})\npanel")
    panel = nb.widget()

    def press(name, status):
        panel.get_by_role("button", name=name, exact=True).click()
        nb.settle()
        expect(panel.locator(".wb-vm-status")).to_contain_text(status)

    return nb, panel, press


def test_stop_at_a_breakpoint_in_a_recursive_function_and_read_a_register(lab):
    nb, panel, press = open_panel(lab, "fibonacci.relay")

    def choose(value):
        panel.get_by_label("Input n", exact=True).fill(value)
        panel.get_by_label("Input n", exact=True).blur()
        nb.settle()

    choose("10")
    nb.click_node(panel, "call @fib", nth=1)
    panel.locator(".wb-linked", has_text="call").get_by_role("button").click()
    expect(panel.locator(".wb-card", has_text="breakpoint")).to_have_count(1)
    press("Debug", "Paused")
    press("Continue", "Paused")
    press("Continue", "3 frames")
    register = panel.locator('[data-register="%n"] .wb-register-value')
    expect(register).to_have_text("8")
    nb.screenshot("vm-paused", panel)
    panel.locator('[data-frame="2"]').click()
    expect(register).to_have_text("10")
    register.click()
    expect(panel.locator(".wb-register-detail")).to_contain_text("int32")
    panel.press("s")
    expect(panel.locator(".wb-vm-status")).to_contain_text("4 frames")
    expect(register).to_have_text("7")
    panel.locator(".wb-instruction [aria-pressed=true]").click()
    press("Continue", "Finished")
    expect(panel.get_by_label("Result").locator("pre")).to_have_text("55")

    choose("90")
    press("Run", "Running…")
    press("Stop", "Stopped")
    press("Debug", "Paused")
    press("Continue", "Running…")
    press("Stop", "Paused")
    press("Stop", "Stopped")
    expect(panel.locator(".wb-error")).to_be_hidden()


def test_profile_an_uploaded_input_and_sort_the_table(lab, tmp_path):
    nb, panel, press = open_panel(lab, "resnet.onnx")
    np.save(tmp_path / "picture.npy", np.full((2, 3, 32, 32), 0.5, "float32"))
    panel.locator("input[type=file]").set_input_files(tmp_path / "picture.npy")
    expect(panel.get_by_label("Input x", exact=True)).to_have_value("given")
    press("Profile", "Finished in")
    assert nb.run("print(panel.inputs.values()[0].mean(), panel.result.shape)") == "0.5 (2, 10)"
    expect(panel.get_by_label("Colour by")).to_have_value("time")
    rows = panel.locator(".wb-profile tbody tr")
    shares = [float(text.rstrip("%")) for text in rows.locator(".wb-share").all_inner_texts()]
    assert len(shares) > 5 and shares == sorted(shares, reverse=True)
    expect(panel.locator(".wb-profile")).to_contain_text(re.compile(r"Medians of \d+ runs"))
    is_cut = "(cells) => cells.some((cell) => cell.scrollWidth > cell.clientWidth || cell.innerText.includes('…'))"
    assert not rows.locator("td:first-child, td:first-child div").evaluate_all(is_cut)
    rows.first.click()
    expect(rows.first).to_have_attribute("aria-selected", "true")
    nb.screenshot("vm-profile", panel)
    panel.get_by_role("button", name="Time").click()
    assert [float(text.rstrip("%")) for text in rows.locator(".wb-share").all_inner_texts()] == shares[::-1]
    panel.get_by_role("tab", name="Bytecode").click()
    expect(panel.locator(".wb-linked", has_text="invoke")).to_be_visible()
    nb.screenshot("vm-bytecode", panel)


def result_of(panel):
    return panel.get_by_label("Result").locator("pre")


def test_typing_faster_than_the_kernel_gives_the_result_of_what_was_typed(lab):
    nb, panel, _ = open_panel(lab, "fn (%a: int32, %b: int32) { %a * %b }")
    keyboard, run = nb.page.keyboard, panel.get_by_role("button", name="Run", exact=True)
    first, second = (panel.get_by_label(f"Input {name}", exact=True) for name in "ab")

    def type_keys(*keys):
        for key in keys:
            keyboard.press(key)

    with nb.outrunning_the_kernel():
        first.select_text()
        type_keys("6", "Tab", "7")
        run.click()
    expect(result_of(panel)).to_have_text("42")

    first.select_text()
    keyboard.type("3")
    expect(panel.get_by_label("Result").get_by_text("out of date")).to_be_visible()
    type_keys("Tab", "1")
    nb.settle()  # The answer about the first field comes in the middle of the second.
    keyboard.type("1")
    expect(second).to_have_value("11")
    nb.screenshot("vm-stale", panel)
    run.click(delay=400)  # And that about the second comes between the press and the release.
    expect(result_of(panel)).to_have_text("33")
    expect(panel.get_by_label("Result").get_by_text("out of date")).to_be_hidden()

    second.select_text()
    keyboard.type("5\n")
    expect(result_of(panel)).to_have_text("15")
    panel.get_by_role("button", name="New random values").click()
    expect(panel.get_by_label("Result").get_by_text("out of date")).to_be_visible()


def test_quick_steps_are_all_taken(lab):
    nb, panel, press = open_panel(lab, "fn (%a: int32) { ((((%a + 1) * %a + 2) * %a + 3) * %a + 4) * %a }")
    press("Debug", "Paused at 0")
    with nb.outrunning_the_kernel():
        panel.get_by_role("button", name="Step").dblclick()
        nb.page.keyboard.type("sss")
    expect(panel.locator(".wb-vm-status")).to_contain_text("Paused at 5")


def test_interrupt_and_running_the_cell_again_each_end_a_run(lab):
    nb, panel, press = open_panel(lab, "def @main(%n: int32) -> int32 { @main(%n + 1) }")
    press("Run", "Running…")
    nb.command("notebook:interrupt-kernel")
    expect(panel.locator(".wb-vm-status")).to_have_text("Stopped")
    press("Run", "Running…")
    nb.interrupt_a_cell()
    expect(panel.locator(".wb-vm-status")).to_have_text("Stopped")
    press("Run", "Running…")
    nb.run("earlier = panel")
    nb.run_cells()
    assert nb.run("earlier._jobs.wait(120)\nprint(earlier._status['text'], earlier is panel)") == "Stopped False"


def test_a_size_rules_after_an_upload_and_keeps_the_breakpoints(lab, tmp_path):
    nb, panel, press = open_panel(lab, "fn (%x: Tensor[(n), float32]) { nn.softmax(cumsum(%x, axis=0)) }")
    np.save(tmp_path / "x.npy", np.ones(3, "float32"))
    panel.locator("input[type=file]").set_input_files(tmp_path / "x.npy")
    expect(panel.get_by_label("Size n")).to_have_value("3")
    nb.settle()
    expect(panel.locator(".wb-vm-status")).to_have_text("Ready")
    softmax = panel.locator(".wb-instruction", has_text="softmax").get_by_role("button")
    softmax.click()
    panel.get_by_label("Size n").fill("5")
    press("Run", "Finished")
    assert nb.run("print(panel.result.shape)") == "(5,)"
    expect(panel.get_by_label("Input x", exact=True)).to_have_value("random")
    expect(softmax).to_have_attribute("aria-pressed", "true")
    panel.get_by_label("Choices for Input x").select_option("given")
    expect(panel.get_by_label("Size n")).to_have_value("3")
    press("Debug", "Paused")
    expect(panel.locator(".wb-next")).to_contain_text("softmax")


def test_a_division_by_zero_in_a_fused_kernel_is_blamed_on_the_division(lab):
    program = "fn (%a: Tensor[(4), int32], %b: Tensor[(4), int32]) {\n%0 = %a / %b;\nnegative(%0) + %a }"
    _, panel, press = open_panel(lab, program)
    expect(panel.locator(".wb-listing")).to_contain_text("divide+negative+add")
    panel.get_by_label("Choices for Input b").select_option("zeros")
    press("Run", "Failed")
    expect(panel.locator(".wb-error pre")).to_contain_text("<text>:2:6: integer division by zero")
    expect(panel.locator(".wb-linked", has_text="invoke")).to_contain_text("divide")
