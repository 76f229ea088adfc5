import pytest

from tests.vm.kernels.guarded import BUILDS, choose_build, seeded


@pytest.fixture(params=BUILDS)
def build(request, monkeypatch):
    choose_build(monkeypatch, request.param)


@pytest.fixture
def rng(request):
    return seeded(request)


@pytest.fixture(autouse=True)
def parallel_at_any_size(monkeypatch):
    monkeypatch.setattr("workbench.vm.kernels.schedule._PARALLEL_CYCLES", 0)
