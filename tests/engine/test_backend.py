import subprocess
import sys

import pytest

from tests.support.simulated.gpu import Gpu
from trtbuild import config, engine
from trtbuild.config.engine import EngineSection
from trtbuild.engine import cuda_builds, installed
from trtbuild.errors import ConfigError, MachineError

H100, T4, RTX_4090 = Gpu("H100", (9, 0)), Gpu("T4", (7, 5)), Gpu("RTX 4090", (8, 9))


@pytest.fixture
def choose(monkeypatch, see_gpus):
    def select(classic=None, rtx="1.7.1.116", gpu=None, must_build=True, **config):
        monkeypatch.setattr(installed, "release", {"tensorrt": classic, "tensorrt-rtx": rtx}.get)
        see_gpus(gpu and [gpu])
        return engine.select(EngineSection(**config), must_build=must_build)

    return select


def test_auto_is_classic_where_installed_and_rtx_otherwise(choose):
    assert choose().name == choose(gpu=RTX_4090).name == "tensorrt-rtx"
    assert choose(classic="10.3.0", gpu=H100).target.version == (10, 3, 0)
    assert choose(classic="10.3.0", backend="tensorrt-rtx").name == "tensorrt-rtx"


@pytest.mark.parametrize(
    ("machine", "words"),
    [
        ({"classic": "10.3.0"}, "--gpus all"),
        ({"backend": "tensorrt"}, r"\[tensorrt\]"),
        ({"rtx": None}, "pip install tensorrt-rtx"),
        ({"version": "10.3", "classic": "11.4.0.1", "gpu": T4}, "engine.version=null"),
        ({"version": "10.3", "gpu": RTX_4090}, "asks for TensorRT 10.3, and it is not installed"),
        ({"gpu": H100}, "cannot build for this machine's H100"),
        ({"gpu": T4}, r"target_gpus: \[7.5\]"),
        ({"classic": "8.5.3", "gpu": T4}, "too old"),
        ({"classic": "10.3.0", "gpu": T4, "hardware_compatibility": "ampere_plus"}, "Ampere"),
    ],
)
def test_it_never_falls_back(choose, machine, words):
    with pytest.raises(MachineError, match=words):
        choose(**machine)


def test_named_targets_allow_a_build_beside_any_gpu(choose):
    assert choose(gpu=H100, target_gpus=["sm_89"]).can_start


def test_preparing_needs_nothing_installed(choose):
    backend = choose(rtx=None, must_build=False, backend="tensorrt")
    assert backend.to_json() == {"name": "tensorrt", "version": None, "parser": "table", "gpu": None}


@pytest.mark.parametrize(
    ("config", "key"),
    [
        ({"version_compatible": True}, "version_compatible"),
        ({"target_gpus": [9.0]}, "target_gpus"),
        ({"dla_core": 0}, "dla_core"),
        ({"version": "8.5"}, "version"),
        ({"version": "10.3", "backend": "tensorrt-rtx"}, "version"),
        ({"plugins": ["/no/such/plugin.so"]}, "plugins"),
        ({"classic": "10.3.0", "gpu": H100, "target_gpus": [8.6]}, "target_gpus"),
        (
            {"classic": "10.8.0", "gpu": H100, "hardware_compatibility": "same_compute_capability"},
            "hardware_compatibility",
        ),
    ],
)
def test_a_setting_that_cannot_be_honoured_is_an_error_at_its_key(choose, config, key):
    with pytest.raises(ConfigError) as caught:
        choose(**config)
    assert caught.value.key[:2] == ("engine", key)


def test_capabilities_may_be_spelt_in_the_usual_ways():
    typed = EngineSection(target_gpus=[8.6, "8.9", 75, "SM_120", "sm121", 12.0])
    assert typed.target_gpus == ["8.6", "8.9", "7.5", "12.0", "12.1", "12.0"]
    with pytest.raises(ValueError, match="compute capability"):
        EngineSection(target_gpus=[12])


def test_the_cache_key_follows_the_gpu_for_classic_only_and_the_plugins_contents(choose, tmp_path):
    assert choose(classic="10.3", gpu=T4).cache_key != choose(classic="10.3", gpu=H100).cache_key
    assert choose().cache_key == choose(gpu=RTX_4090).cache_key
    plugin = tmp_path / "plugin.so"
    plugin.write_bytes(b"one")
    before = choose(plugins=[plugin]).cache_key
    plugin.write_bytes(b"two")
    assert choose(plugins=[plugin]).cache_key != before


def test_selecting_imports_nothing_heavy():
    code = (
        "import sys; from trtbuild import bench, engine; from trtbuild.config.engine import EngineSection;"
        "engine.select(EngineSection(), must_build=False).cache_key;"
        "assert not {'onnx', 'numpy', 'tensorrt', 'tensorrt_rtx', 'cuda'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


def test_a_named_release_is_prepared_for_whatever_is_installed(choose):
    for here in (None, "11.4.0.1"):
        backend = choose(classic=here, gpu=H100, must_build=False, version="8.6")
        assert backend.to_json() == {"name": "tensorrt", "version": "8.6", "parser": "table", "gpu": None}
    assert choose(classic="10.3.0.26", gpu=H100, version="10.3").release == "10.3.0.26"


@pytest.mark.parametrize("typed", ["10.10", "'10.10'", "v10.10"])
def test_a_release_is_read_as_it_was_typed(tmp_path, typed):
    (tmp_path / "c.yaml").write_text(f"model: m.onnx\nengine: {{version: {typed}}}")
    assert config.load(tmp_path / "c.yaml").config.engine.version == "10.10"
    assert config.load({"model": "m"}, [f"engine.version={typed}"]).config.engine.version == "10.10"
    with pytest.raises(ConfigError, match="not a release"):
        config.load({"model": "m", "engine": {"version": 10}})


@pytest.mark.parametrize(
    ("built", "here", "loads"),
    [
        ("10.3.0", "10.16.1", True),
        ("10.3.0", "11.4.0", True),
        ("8.6.1", "10.0.1", True),
        ("8.6.1", "11.4.0", False),
        ("9.3.0", "10.0.1", False),
        ("10.3.0", "10.2.0", False),
        ("11.4.0", "12.0.0", False),
    ],
)
def test_which_releases_load_a_version_compatible_plan(choose, built, here, loads):
    choose(classic=here, gpu=H100)
    requires = {"backend": "tensorrt", "version": built, "later_versions": True, "platform": None}
    stage = {"status": "ok", "requires": requires | {"capabilities": ["9.0"], "ampere_plus": False}}
    assert (engine.compatibility({"stages": {"engine": stage}}) is None) == loads


def test_a_classic_tensorrt_for_a_later_cuda_than_the_driver_is_named(choose, monkeypatch):
    monkeypatch.setattr(cuda_builds, "installed_version", {"tensorrt-cu13": "11.4.0.106"}.get)
    assert choose(classic="11.4.0.106", gpu=Gpu(driver=13000)).can_start
    with pytest.raises(MachineError, match=r"for CUDA 12\.4.*\n.*pip install 'tensorrt-cu12==11\.4\.0\.106"):
        choose(classic="11.4.0.106", gpu=Gpu(driver=12040))
    with pytest.raises(MachineError, match=r"Update the NVIDIA driver to 580 or later\.$"):
        choose(classic="11.4.0.106", gpu=Gpu(driver=11040))
