import pytest
import torch
from torch.overrides import TorchFunctionMode

from actrec.errors import ActrecError
from actrec.pretrained.pixels import normalise
from actrec.runtime.hardware import choose_hardware, has_vnni

NO_KERNELS = "CUDA error: no kernel image is available for execution on the device\nCompile with ..."


@pytest.fixture
def gpus(monkeypatch):
    """A list of made-up GPUs to fill: what each says when it runs a kernel, or None where that works."""
    faults, ones = [], torch.ones

    def run(*shape, device):
        if fault := faults[torch.device(device).index]:
            raise RuntimeError(fault)
        return ones(*shape)

    monkeypatch.setattr(torch, "ones", run)
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: False)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: len(faults))
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: (9, 0))
    return faults


@pytest.mark.parametrize(
    ("faults", "expected"), [([None, None], "cuda:0"), ([NO_KERNELS, None], "cuda:1"), ([NO_KERNELS], "cpu")]
)
def test_auto_takes_the_first_gpu_that_torch_has_kernels_for(gpus, faults, expected, caplog):
    gpus += faults
    assert choose_hardware().device == torch.device(expected)
    assert ("no kernel image" in caplog.text) == any(faults)


@pytest.mark.parametrize(("name", "rank"), [("cuda", False), ("cuda:0", False), ("auto", True)])
def test_a_gpu_without_kernels_is_refused_where_no_other_may_stand_in(gpus, name, rank, monkeypatch):
    gpus += NO_KERNELS, None
    if rank:
        monkeypatch.setenv("TORCHELASTIC_RUN_ID", "test")
        monkeypatch.setenv("LOCAL_RANK", "0")
    with pytest.raises(ActrecError, match=r"cannot run on cuda:0 .*no kernel image.*Install .*--device cpu"):
        choose_hardware(name)


def test_a_full_gpu_is_not_taken_for_one_without_kernels(gpus):
    gpus.append("CUDA error: out of memory")
    with pytest.raises(RuntimeError, match="out of memory"):
        choose_hardware()


def test_normalising_on_a_device_makes_nothing_on_the_host():
    """MPS reads a copy's source after the call has returned, and a CUDA graph cannot hold one."""
    devices = set()

    class Watch(TorchFunctionMode):
        def __torch_function__(self, function, types, arguments=(), options=None):
            result = function(*arguments, **options or {})
            if isinstance(result, torch.Tensor):
                devices.add(result.device.type)
            return result

    pixels = torch.empty(2, 5, 3, dtype=torch.uint8, device="meta")
    with Watch():
        normalise(pixels, (1, 2, 3), (4, 5, 6))
    assert devices == {"meta"}


@pytest.mark.parametrize(
    ("setting", "value", "dtype", "vnni"),
    [
        ("ONEDNN_MAX_CPU_ISA", "ALL", torch.bfloat16, True),
        ("ONEDNN_MAX_CPU_ISA", "AVX512_CORE_VNNI", torch.float32, True),
        ("ONEDNN_MAX_CPU_ISA", "AVX2", torch.float32, False),
        ("MKL_ENABLE_INSTRUCTIONS", "AVX2", torch.float32, False),
        ("ATEN_CPU_CAPABILITY", "avx2", torch.float32, False),
    ],
)
def test_the_choice_follows_the_libraries_limits_on_instructions(setting, value, dtype, vnni, monkeypatch):
    newest = dict.fromkeys(["avx2", "avx512_vnni", "avx512_bf16"], True)
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: newest)
    monkeypatch.setattr("os.environ", {setting: value})
    assert (choose_hardware("cpu").dtype, has_vnni()) == (dtype, vnni)
