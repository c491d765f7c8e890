import logging
import os
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=50, database=None)
settings.load_profile("seeded")
os.environ["HF_HUB_ETAG_TIMEOUT"] = "600"  # The reference networks' downloads would overflow on decades.
_IS_WORKER = "PYTEST_XDIST_WORKER" in os.environ
if _IS_WORKER:  # The workers already fill the cores.
    os.environ.setdefault("OMP_NUM_THREADS", "1")


@pytest.fixture(autouse=True, scope="session")
def own_cache(tmp_path_factory):
    """Calibrations are remembered within one run of the tests, and no longer."""
    folder = str(
        tmp_path_factory.getbasetemp().parent / "cache" if _IS_WORKER else tmp_path_factory.mktemp("cache")
    )
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HF_ASSETS_CACHE", folder)
        patch.setattr("huggingface_hub.constants.HF_ASSETS_CACHE", folder)
        yield


@pytest.fixture(autouse=True)
def quiet():
    """A command that runs in this process turns progress on, which must not reach the next test."""
    yield
    logging.getLogger("actrec").setLevel(logging.NOTSET)


@pytest.fixture(autouse=True)
def no_plots(monkeypatch):
    """Each takes a tenth of a second. The report's own tests override this."""
    monkeypatch.setattr("actrec.report.run_page.learning_curves", lambda training: "")
    monkeypatch.setattr("actrec.report.run_page.reliability_plots", lambda bands: "")


@pytest.fixture(autouse=True)
def no_default_folds(monkeypatch):
    """Every test's set is small, and folds take five times as long. Their own tests override this."""
    monkeypatch.setattr("actrec.seqmodels.job.FEW_TO_TEST", 0)
    monkeypatch.setattr("actrec.seqmodels.job.FEW_TO_VALIDATE", 0)


@pytest.fixture(scope="session")
def shared():
    """The data sets and reference values that are kept outside the repository."""
    folder = Path(__file__).parents[2] / "shared"
    if not folder.is_dir():
        pytest.skip("needs the shared data beside the repository")
    return folder


@pytest.fixture
def two_cores():
    import torch

    before = torch.get_num_threads()
    torch.set_num_threads(2)
    yield
    torch.set_num_threads(before)


@pytest.fixture
def avx2(monkeypatch):
    """The hardware of a CPU that has no more than that."""
    from actrec.runtime import hardware

    if not hardware.choose_hardware("cpu").has_kernels:
        pytest.skip("needs an x86 CPU")
    monkeypatch.setattr("torch.cpu.get_capabilities", lambda: {"avx2": True})
    monkeypatch.setattr(hardware, "_ISA_SETTINGS", ())
    return hardware.choose_hardware("cpu")


@pytest.fixture
def tiny(monkeypatch, tmp_path_factory):
    """Registers two very small backbones, and gives the options that extract with them."""
    from tests.tiny import register

    return register(monkeypatch, tmp_path_factory.mktemp("weights"))
