from types import SimpleNamespace

import psutil
import pytest

from workbench.limits import _session_memory

HOST = 2**45
SPELLINGS = {"2G": 2**31, "1.5G": 3 * 2**29, "512M": 2**29, "4K": 4096, "1T": 2**40, "2147483648": 2**31}
SPELLINGS |= {"2Gi": 2**31, "2gb": 2**31, "2e9": 2 * 10**9, "": HOST, "0": HOST, "1000T": HOST}


@pytest.fixture(autouse=True)
def host(monkeypatch):
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(total=HOST))


@pytest.mark.parametrize("text", SPELLINGS)
def test_spellings_of_mem_limit(text):
    assert _session_memory(text) == SPELLINGS[text]


def test_mem_limit_that_is_no_size_is_ignored():
    with pytest.warns(UserWarning, match="MEM_LIMIT=lots"):
        assert _session_memory("lots") == HOST
