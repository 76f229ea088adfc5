"""The picture that stands for a widget when there is no kernel."""

import base64
from typing import Any

from IPython.display import publish_display_data

from workbench.draw.render.assets import read_asset

_NOTICE = "This is a still picture from when the cell last ran. Run the cell again to use it."


def display_with_still(data: dict[str, Any], metadata: dict[str, Any]) -> None:
    """Display a widget's bundle, and after it a hidden copy of the bundle's picture.

    Most viewers with no kernel show the bundle's own picture. JupyterLab picks the widget even so, and says "model not
    found", so there `still.css` shows the copy instead.
    """
    source = base64.b64encode(data.get("image/svg+xml", "").encode()).decode()
    picture = f'<img alt="The graph" src="data:image/svg+xml;base64,{source}">' if source else ""
    page = f'<style>{read_asset("still.css")}</style><div class="wb-still" hidden><p>{_NOTICE}</p>{picture}</div>'
    publish_display_data(data, metadata)  # type: ignore[no-untyped-call]
    publish_display_data({"text/html": page, "text/plain": ""})  # type: ignore[no-untyped-call]
