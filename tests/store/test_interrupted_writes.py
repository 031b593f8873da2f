"""A write that runs out of room, or is killed half way, leaves the older file whole."""

import signal
import subprocess
import sys

import pytest

import ketlearn as kl

pytest.importorskip("resource")

# Past the limit on a file's size a write fails or, with the signal's default action, the process dies.
WRITER = """
import resource, signal, sys
import ketlearn as kl

write, circuit = getattr(kl, sys.argv[1]), kl.feature_maps.zz(12)
circuit.to_qasm()
signal.signal(signal.SIGXFSZ, getattr(signal, sys.argv[3]))
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))
write(circuit, sys.argv[2])
"""


@pytest.mark.parametrize("action", ["SIG_IGN", "SIG_DFL"], ids=["full disk", "killed"])
@pytest.mark.parametrize(("writer", "name"), [("save", "c.ketl"), ("write_circuit", "c.qasm")])
def test_the_older_file_stays_whole(writer, name, action, tmp_path):
    getattr(kl, writer)(kl.feature_maps.angle(1), path := tmp_path / name)
    older = path.read_bytes()
    run = subprocess.run(
        [sys.executable, "-Bc", WRITER, writer, path, action], capture_output=True, text=True
    )
    assert path.read_bytes() == older
    if action == "SIG_DFL":
        assert run.returncode == -signal.SIGXFSZ and len(list(tmp_path.glob(".draft-*"))) == 1
    else:
        cause = run.stderr.splitlines()[-1]
        assert "File too large" in cause and name in cause and list(tmp_path.iterdir()) == [path]
