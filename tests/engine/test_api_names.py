"""Every TensorRT name in the code is real.

The simulated releases refuse any attribute that the table lacks, so the tests that run on them check each
name against each release. These tests cover what no simulated run reaches.
"""

import inspect
import re
from pathlib import Path

import pytest

import trtbuild
from tests.support.simulated import names, runtime
from tests.support.simulated.gpu import Gpu
from trtbuild.runtime import buffers, session

SOURCE = "\n".join(path.read_text() for path in Path(trtbuild.__file__).parent.rglob("*.py"))
USED = set(re.findall(r"(?<!\")\btrt\.([A-Za-z]\w*(?:\.[A-Z][A-Z_0-9]+\b)?)", SOURCE)) - {"plugins"}
TABLED = set().union(*names.NAMES.values())


def test_names_that_the_table_does_not_cover_are_in_the_installed_bindings():
    trt = pytest.importorskip("tensorrt_rtx")
    assert len(USED) > 25
    for name in USED - TABLED:
        owner, _, member = name.partition(".")
        assert hasattr(getattr(trt, owner), member or "__name__"), name
    for member in ("type", "num_inputs", "num_outputs", "get_input", "get_output"):
        assert hasattr(trt.ILayer, member)


@pytest.mark.parametrize("release", names.RELEASES)
def test_the_plugin_registry_and_the_profiler_are_in_every_release(release):
    assert {
        "get_plugin_registry",
        "IPluginRegistry.load_library",
        "IProfiler.report_layer_time",
    } <= names.NAMES[release]


def test_the_callbacks_are_ones_that_the_installed_bindings_take():
    trt = pytest.importorskip("tensorrt_rtx")
    allocator = buffers.output_allocator(trt, None)
    documented = re.findall(r"def ([a-z]\w+)(\(.*\)):", trt.IOutputAllocator.__doc__)
    assert len(documented) == 3
    for method, parameters in documented:
        assert ["self", *inspect.signature(getattr(allocator, method)).parameters] == re.findall(
            r"\w+", parameters
        )
    assert isinstance(session._profiler(trt), trt.IProfiler)


def test_a_simulated_release_lacks_what_the_real_one_lacks():
    old, new = runtime.module("8.6", Gpu()), runtime.module("11.4", Gpu())
    assert hasattr(old.BuilderFlag, "FP16")
    assert not hasattr(new.BuilderFlag, "FP16")
    new.Builder(None).create_builder_config().progress_monitor = None
    with pytest.raises(AttributeError):
        old.Builder(None).create_builder_config().progress_monitor = None
