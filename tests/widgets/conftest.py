import pytest


@pytest.fixture(autouse=True)
def own_drafts(tmp_path_factory, monkeypatch):
    """So that no Builder meets the drafts of another test, or leaves its own among the user's."""
    folder = tmp_path_factory.mktemp("state")
    monkeypatch.setattr("platformdirs.user_state_path", lambda name: folder)
