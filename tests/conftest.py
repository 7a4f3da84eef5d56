import sys

import pytest
from hypothesis import HealthCheck, settings

from trtbuild import child

pytest_plugins = ["tests.support.machines", "tests.support.reports"]
# PyTorch's triton crashes when it is imported after TensorFlow. The product gives each a process of its own.
sys.modules.setdefault("triton", None)

settings.register_profile(
    "quick",
    derandomize=True,
    deadline=None,
    max_examples=40,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("quick")


@pytest.fixture(scope="session", autouse=True)
def shared_children():
    """Import TensorFlow, TensorRT and ONNX Runtime once for the whole run, not once a build."""
    with child.scope(keep=True):
        yield


@pytest.fixture(autouse=True)
def private_cache(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("TRTBUILD_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
