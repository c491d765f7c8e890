import platform
import resource
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from actrec.memory import reusing_memory

pytestmark = pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="needs glibc")
SIZE = 2**28


def faults_of_a_large_block():
    before = resource.getrusage(resource.RUSAGE_THREAD).ru_minflt
    assert len(b"x" * SIZE) == SIZE
    return resource.getrusage(resource.RUSAGE_THREAD).ru_minflt - before


def observe():
    with reusing_memory():
        faults_of_a_large_block()
        with reusing_memory():
            pass
        inside, held = faults_of_a_large_block(), psutil.Process().memory_info().rss
    print(held - psutil.Process().memory_info().rss, inside, faults_of_a_large_block())


def test_freed_memory_is_reused_inside_and_handed_back_afterwards():
    """In a new process, as what malloc does depends on everything that it has done before."""
    command = [sys.executable, "-c", "from tests.test_memory import observe; observe()"]
    output = subprocess.check_output(command, cwd=Path(__file__).parents[1])
    handed_back, inside, outside = map(int, output.split())
    assert handed_back > SIZE / 2
    assert inside < outside / 10
