"""The cache of compiled kernels, when it is damaged, full or shared."""

import errno
import os
import pickle
import platform
import subprocess
import sys

import numba
import pytest

from ketlearn.runtime.jit import entry


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))
    return tmp_path


def compiles(value):
    """Whether a kernel, as a new process would find it, has to compile for this value."""

    def triple(x):
        return 3 * x

    kernel = entry(triple)
    assert kernel(value) == 3 * value
    return not kernel.stats.cache_hits


def flipped(data):
    middle = len(data) // 3
    return data[:middle] + bytes([data[middle] ^ 1]) + data[middle + 1 :]


DAMAGE = {
    "empty": lambda data: b"",
    "cut": lambda data: data[: len(data) // 2],
    "zeros": lambda data: bytes(len(data)),
    "one bit": flipped,
    "another pickle": lambda data: pickle.dumps(["something", "else"]),
}


@pytest.mark.parametrize("suffix", ["nbi", "nbc"])
@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_file_is_compiled_again_and_mended(folder, suffix, damage):
    assert compiles(2) and not compiles(2)
    (path,) = folder.rglob(f"*.{suffix}")
    path.write_bytes(DAMAGE[damage](path.read_bytes()))
    assert compiles(2) and not compiles(2)


def test_code_for_other_types_is_not_run(folder):
    assert compiles(2) and compiles(0.5)
    first, second = folder.rglob("*.nbc")
    codes = first.read_bytes(), second.read_bytes()
    first.write_bytes(codes[1])
    second.write_bytes(codes[0])
    assert compiles(2) and compiles(0.5)


def test_a_full_disk_costs_only_the_cache(folder, monkeypatch):
    def refuse(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(os, "replace", refuse)
        assert compiles(2)
    assert not [path for path in folder.rglob("*") if path.is_file()]
    assert compiles(2) and not compiles(2)


@pytest.mark.skipif(platform.machine() != "x86_64", reason="it names x86 features")
def test_kinds_of_cpu_that_compile_at_once_share_no_file(tmp_path):
    code = "from ketlearn.simulate.descent import *; d = Descent.start(np.ones(1), 0.5, False)\n"
    code += "d.step(np.ones(1)); assert d.parameters == 0.5"
    cpus = [{}, *({"NUMBA_CPU_NAME": "x86-64", "NUMBA_CPU_FEATURES": each} for each in ("", "+sse3"))]
    environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)}
    runs = [subprocess.Popen([sys.executable, "-c", code], env=environment | cpu) for cpu in cpus]
    assert [run.wait() for run in runs] == [0, 0, 0]
    assert len(list(tmp_path.rglob("*.nbi"))) == len(list(tmp_path.rglob("*.nbc"))) == 3
