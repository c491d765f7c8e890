import platform
import resource

import psutil
import pytest

from actrec.memory import reusing_memory

pytestmark = pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="needs glibc")
SIZE = 2**28


def faults_of_a_large_block():
    before = resource.getrusage(resource.RUSAGE_THREAD).ru_minflt
    assert len(b"x" * SIZE) == SIZE
    return resource.getrusage(resource.RUSAGE_THREAD).ru_minflt - before


def test_freed_memory_is_reused_inside_and_handed_back_afterwards():
    with reusing_memory():
        faults_of_a_large_block()
        with reusing_memory():
            pass
        inside, held = faults_of_a_large_block(), psutil.Process().memory_info().rss
    assert psutil.Process().memory_info().rss < held - SIZE / 2
    assert inside < faults_of_a_large_block() / 10
