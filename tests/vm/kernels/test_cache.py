import io
import os
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import workbench as wb
from tests.vm.kernels.guarded import as_one_call, run_call
from workbench.vm.kernels.codegen import cache, jit
from workbench.vm.target import current_target


@pytest.fixture(autouse=True)
def compiled(monkeypatch, tmp_path):
    """Starts with no kernel in memory or on disk, and lists those that are compiled."""
    monkeypatch.setenv("WORKBENCH_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setattr(jit, "_loaded", {})
    symbols, compile_ = [], jit._compile
    monkeypatch.setattr(jit, "_compile", lambda symbol, *rest: symbols.append(symbol) or compile_(symbol, *rest))
    return symbols


def run_afresh(fn=np.negative):
    jit._loaded.clear()
    inputs = [np.arange(-3, 4, dtype=np.float32)]
    (result,) = run_call(as_one_call({np.negative: wb.negative, np.abs: wb.abs}[fn], inputs)["main"].body, inputs)
    np.testing.assert_array_equal(result, fn(inputs[0]))


def test_a_kernel_is_compiled_once_for_each_source_and_processor(compiled, monkeypatch):
    run_afresh()
    run_afresh()
    assert len(compiled) == 1
    run_afresh(np.abs)
    monkeypatch.setenv("WORKBENCH_CPU", "generic")
    run_afresh()
    assert len(set(compiled)) == 3


@pytest.mark.parametrize("damage", [lambda _: b"", lambda code: code[:-9], lambda code: code[:99] + code[99:][::-1]])
def test_a_damaged_entry_is_replaced(compiled, damage):
    run_afresh()
    (entry,) = cache.cache_folder().iterdir()
    entry.write_bytes(damage(entry.read_bytes()))
    run_afresh()
    run_afresh()
    assert len(compiled) == 2


def test_an_entry_under_another_name_is_not_used(compiled):
    run_afresh()
    run_afresh(np.abs)
    (cache.cache_folder() / compiled[1]).replace(cache.cache_folder() / compiled[0])
    run_afresh()
    assert len(compiled) == 3


def test_a_cache_that_cannot_be_written_costs_only_time(compiled, tmp_path):
    (tmp_path / "cache").write_text("a file, where the folder should be")
    run_afresh()
    run_afresh()
    assert len(compiled) == 2


def test_concurrent_writers_never_expose_half_an_entry():
    versions = [bytes([number]) * 200_000 for number in range(4)]

    def write_and_read(code):
        cache.write("key", code)
        return cache.read("key")

    with ThreadPoolExecutor(4) as pool:
        assert set(pool.map(write_and_read, versions * 10)) <= set(versions)
    assert [entry.name for entry in cache.cache_folder().iterdir()] == ["key"]


def test_the_entries_used_longest_ago_are_pruned(compiled, monkeypatch):
    run_afresh()
    used, stale, foreign = (cache.cache_folder() / name for name in (compiled[0], "k" + "0" * 40, "notes.txt"))
    for age, path in enumerate((used, stale, foreign)):
        if path is not used:
            path.write_bytes(bytes(100_000))
        os.utime(path, (age, age))
    run_afresh()
    monkeypatch.setattr(cache, "MOST_BYTES", 100_000)
    monkeypatch.setattr(jit, "_next_pruning", 0)
    run_afresh(np.abs)
    assert {entry.name for entry in cache.cache_folder().iterdir()} == {*compiled, "notes.txt"}


def test_a_slow_compile_shows_progress(monkeypatch):
    monkeypatch.setattr(jit, "_SECONDS_BEFORE_PROGRESS", 0)
    monkeypatch.setattr(sys, "stderr", io.StringIO())
    run_afresh()
    assert "Compiling kernels" in sys.stderr.getvalue()


def test_an_unknown_build_is_refused(monkeypatch):
    monkeypatch.setenv("WORKBENCH_CPU", "sparc")
    with pytest.raises(wb.ExecutionError, match=r"'sparc'.*generic"):
        current_target()
