import signal
from pathlib import Path

import matplotlib
import pytest
from hypothesis import HealthCheck, settings

from ketlearn.simulate import cache

matplotlib.use("Agg")
settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")
# A shell starts background jobs with Ctrl-C ignored, and the tests of Ctrl-C would then never end.
signal.signal(signal.SIGINT, signal.default_int_handler)


class PlansAfresh(pytest.MonkeyPatch):
    """Tests force the planner's choices by patching its constants, which a cached plan would ignore."""

    def setattr(self, *arguments, **options):
        cache.clear()
        super().setattr(*arguments, **options)


@pytest.fixture
def monkeypatch():
    with PlansAfresh.context() as patch:
        yield patch
    cache.clear()


@pytest.fixture(autouse=True)
def no_search():
    """The random circuits of earlier tests could pass for a search, in which plans are not shared."""
    cache._distinct.clear()


@pytest.fixture(scope="session")
def shared():
    """The folder of outside reference material beside the checkout."""
    folder = Path(__file__).resolve().parents[2] / "shared"
    if not (folder / "design.md").exists():
        pytest.skip("the reference material in ../shared is absent")
    return folder
