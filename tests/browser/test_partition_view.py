from playwright.sync_api import expect

from workbench.widgets.lab import shipped_notebooks

CELL = f"""
from workbench.backends import VM, Interpreter, Restricted
from workbench.widgets import PartitionView

path = {str(shipped_notebooks() / "data" / "dense.relay")!r}
view = PartitionView(path, [Restricted(VM(), ["nn.dense", "nn.bias_add"]), Interpreter()])
view
"""


def test_move_an_operator_to_another_backend_and_see_the_regions_change(lab):
    nb = lab.open(CELL)
    view = nb.widget()
    totals, regions = view.locator(".wb-totals"), view.locator(".wb-regions tr")
    expect(regions).to_have_count(4)
    expect(totals).to_contain_text("8 transfers")
    nb.screenshot("partition", view)

    view.get_by_label("nn.relu on vm").click()
    expect(regions).to_have_count(2)
    expect(totals).to_contain_text("2 regions −2")
    expect(totals).to_contain_text("6 transfers −2")
    expect(totals).to_contain_text("−256 B")
    assert nb.run("print([region.label for region in view.regions])") == "['vm', 'interpreter']"

    view.get_by_label("nn.softmax on interpreter").click()
    expect(view.locator(".wb-error")).to_contain_text("no backend supports nn.softmax")
    expect(view.get_by_label("nn.softmax on interpreter")).to_be_checked()

    view.get_by_role("button", name="Run").click()
    expect(view.get_by_text("Agrees with the interpreter")).to_be_visible()
    nb.click_node(view, "nn.softmax")
    expect(regions.nth(1)).to_have_attribute("aria-selected", "true")
    view.get_by_role("tab", name="Transfers").click()
    expect(view.locator(".wb-regions tr", has_text="vm → interpreter")).to_contain_text("40 B")
    nb.screenshot("partition-run", view)


def test_a_large_program_shows_its_graph_before_its_regions(lab):
    nb = lab.open(
        "import workbench as wb\n"
        "from workbench.widgets import PartitionView\n"
        "PartitionView(wb.testing.transformer.get_net(40), ['interpreter'])"
    )
    view = nb.widget()
    expect(view.locator(".wb-totals")).to_contain_text("1 region")
    expect(view.locator(".wb-partition-status")).to_be_hidden()
    expect(view.locator(".wb-card").first).to_be_visible()
    nb.screenshot("partition-large", view)


def test_quick_ticks_all_count_and_outdate_the_last_run(lab):
    nb = lab.open(CELL)
    view = nb.widget()
    view.get_by_role("button", name="Run").click()
    expect(view.get_by_text("Agrees with the interpreter")).to_be_visible()
    with nb.outrunning_the_kernel():
        view.get_by_label("nn.softmax on interpreter").click()  # Refused.
        view.get_by_label("nn.relu on vm").click()
        view.get_by_label("nn.dense on vm").dblclick()
        view.get_by_label("nn.softmax on vm").click()
    expect(view.locator(".wb-totals")).to_contain_text("1 region")
    expect(view.locator(".wb-error")).to_contain_text("no backend supports nn.softmax")
    expect(view.get_by_label("nn.softmax on interpreter")).to_be_checked()
    expect(view.get_by_text("Agrees with the interpreter")).to_have_count(0)
