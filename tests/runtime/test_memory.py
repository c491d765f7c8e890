import platform
import resource
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from actrec.runtime.memory import allow_malloc_tuning, reusing_memory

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


def in_a_new_process(code):
    """What malloc does depends on everything that it has done before."""
    command = [sys.executable, "-c", f"from tests.runtime.test_memory import *; {code}"]
    return map(int, subprocess.check_output(command, cwd=Path(__file__).parents[2]).split())


def observe_tuned():
    allow_malloc_tuning()
    observe()


def test_freed_memory_is_reused_inside_and_handed_back_afterwards():
    handed_back, inside, outside = in_a_new_process("observe_tuned()")
    assert handed_back > SIZE / 2
    assert inside < outside / 10


def test_malloc_is_left_alone_unless_that_was_allowed():
    handed_back, inside, outside = in_a_new_process("observe()")
    assert handed_back < SIZE / 2
    assert inside > outside / 10
