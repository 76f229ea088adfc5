import numpy as np
from playwright.sync_api import expect

from workbench.widgets.lab import shipped_notebooks

DATA = shipped_notebooks() / "data"


def open_panel(lab, file, arguments=""):
    nb = lab.open(
        "import workbench as wb\nfrom workbench.widgets import VMPanel\n"
        f"panel = VMPanel(wb.load({str(DATA / file)!r}){arguments})\npanel"
    )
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
        panel.get_by_label("Input n", exact=True).press("Enter")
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
    nb.theme("dark")
    nb.screenshot("vm-paused-dark", panel)
    nb.theme("light")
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
    rows.first.click()
    expect(rows.first).to_have_attribute("aria-selected", "true")
    nb.screenshot("vm-profile", panel)
    panel.get_by_role("button", name="Time").click()
    assert [float(text.rstrip("%")) for text in rows.locator(".wb-share").all_inner_texts()] == shares[::-1]
    panel.get_by_role("tab", name="Bytecode").click()
    expect(panel.locator(".wb-linked", has_text="invoke")).to_be_visible()
    nb.theme("dark")
    nb.screenshot("vm-bytecode-dark", panel)
