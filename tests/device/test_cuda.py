import sys

import pytest

from tests.support.simulated.gpu import Gpu, MisuseError
from trtbuild import device
from trtbuild.device.opening import open_cuda
from trtbuild.errors import MachineError


def test_the_survey_lists_gpus_or_says_why_there_are_none(see_gpus, monkeypatch):
    see_gpus([Gpu("A", (8, 6), 24 << 30), Gpu("B", (12, 0), 8 << 30)])
    assert device.gpus() == [device.Gpu("A", (8, 6), 24 << 30), device.Gpu("B", (12, 0), 8 << 30)]
    assert device.absence() == ""
    see_gpus(None)
    assert (device.gpus(), "no NVIDIA driver" in device.absence()) == ([], True)
    see_gpus([], init_status=803)
    assert "CUDA error 803" in device.absence()
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    see_gpus([], init_status=100)
    assert "CUDA_VISIBLE_DEVICES is ''" in device.absence()


def test_cuda_bindings_comes_before_pycuda_and_neither_is_an_error(simulate, monkeypatch):
    simulate(cuda="cuda-bindings")
    assert sys.modules["pycuda.driver"]
    assert open_cuda().name == "cuda-bindings"
    monkeypatch.setitem(sys.modules, "cuda.bindings", None)
    assert open_cuda().name == "pycuda"
    monkeypatch.setitem(sys.modules, "pycuda.driver", None)
    with pytest.raises(MachineError, match="pip install cuda-bindings"):
        open_cuda()


def test_the_simulated_gpu_rejects_misuse():
    gpu = Gpu()
    with pytest.raises(MisuseError, match="context"):
        gpu.alloc(8)
    gpu.push()
    memory, host, stream = gpu.alloc(8), gpu.alloc_pinned(16), gpu.create("streams")
    with pytest.raises(MisuseError, match="past the end"):
        gpu.upload(memory, host, 16, stream)
    gpu.device[memory][:] = 1
    gpu.download(host, memory, 8, stream)
    assert gpu.pinned[host][0] != 1  # read before synchronizing
    with pytest.raises(MisuseError, match="in use"):
        gpu.free("device", memory)
    gpu.wait_for_stream(stream)
    assert gpu.pinned[host][0] == 1
    assert gpu.leaks() == {"device": 1, "pinned": 1, "streams": 1, "contexts": 1}
