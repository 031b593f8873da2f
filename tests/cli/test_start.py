"""The version, and what the command loads before it has any work."""

import subprocess
import sys
from importlib.metadata import version

import ketlearn as kl


def test_the_version_is_the_installed_one(command):
    assert kl.__version__ == version("ketlearn")
    assert command("--version").out == f"ketlearn {kl.__version__}\n"


def test_help_loads_no_numerical_library():
    code = "import sys, ketlearn.cli as cli; cli.main(['convert', '-h']); sys.exit('numpy' in sys.modules)"
    run = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert run.returncode == 0 and ".qasm" in run.stdout
