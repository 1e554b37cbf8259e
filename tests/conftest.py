import os

import pytest
from hypothesis import settings

os.environ["JAX_PLATFORMS"] = "cpu"  # Bit-for-bit claims are made for CPUs only.

settings.register_profile("regrl", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("regrl")


def pytest_configure(config):
    # The quick tests spend their time compiling. XLA's own passes still run, but not LLVM's.
    if config.option.markexpr.startswith("not slow"):
        os.environ["XLA_FLAGS"] = "--xla_backend_optimization_level=0"


@pytest.fixture(scope="session", autouse=True)
def _started_device(tmp_path_factory):
    """A compilation cache of the session's own, which the commands under test inherit."""
    shared = tmp_path_factory.getbasetemp()
    shared = shared.parent if "PYTEST_XDIST_WORKER" in os.environ else shared
    os.environ["XDG_CACHE_HOME"] = str(shared / "cache")
    from harness.host import device

    device.start()


@pytest.fixture(autouse=True)
def _away_from_the_checkout(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
