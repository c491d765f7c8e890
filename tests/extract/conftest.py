import pytest

from benchmarks.checkpoints import write_paper_checkpoints


@pytest.fixture(scope="session")
def paper(tmp_path_factory):
    return write_paper_checkpoints(tmp_path_factory.mktemp("paper"))
