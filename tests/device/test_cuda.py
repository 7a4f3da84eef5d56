import sys

import numpy as np
import pytest

from tests.support.simulated.gpu import Gpu, MisuseError
from trtbuild import device
from trtbuild.device.cuda import CudaError
from trtbuild.device.opening import open_cuda
from trtbuild.errors import MachineError


@pytest.fixture
def cuda(machine):
    opened = open_cuda()
    with opened.current():
        yield opened
    opened.close()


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


def test_data_makes_the_round_trip_across_two_streams(machine, cuda):
    source, target, memory = cuda.pinned_memory(64), cuda.pinned_memory(64), cuda.device_memory(64)
    inward, outward, start, end = cuda.stream(), cuda.stream(), cuda.event(), cuda.event()
    source.native[:] = np.arange(64)
    cuda.record(start, inward)
    cuda.upload(memory, source, 48, inward)
    cuda.record(end, inward)
    cuda.follow(outward, end)
    cuda.download(target, memory, 48, outward)
    cuda.wait_for_stream(outward)
    assert target.native[:48].tolist() == list(range(48))
    assert cuda.elapsed_ms(start, end) > 0
    assert not machine.gpu or cuda.name == machine.cuda


def test_running_out_of_memory_is_said_plainly(cuda):
    with pytest.raises(CudaError, match="out of memory"):
        cuda.device_memory(cuda.free_bytes() << 8)


def test_a_failed_capture_leaves_the_stream_usable(cuda):
    stream = cuda.stream()
    assert cuda.capture(stream, lambda: False) is None
    cuda.wait_for_stream(stream)


def test_a_broken_pycuda_gives_way_and_no_bindings_is_an_error(simulate, monkeypatch):
    simulate(cuda="pycuda")
    monkeypatch.setitem(sys.modules, "pycuda.driver", None)
    assert open_cuda().name == "cuda-bindings"
    monkeypatch.setitem(sys.modules, "cuda.bindings", None)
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
