"""Decoding in worker processes, so that a crash or a hang costs one video and not the run."""

import pickle
import subprocess
import sys
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import count, pairwise, repeat
from pathlib import Path
from queue import Empty, LifoQueue
from threading import Event
from typing import IO, Any, Self, cast

from actrec.errors import ActrecError, VideoError
from actrec.video.limits import STALL_S, TIMEOUT_S
from actrec.video.worker import BEAT, listen, send

# Unlike multiprocessing, this neither forks a process with threads nor runs the caller's script again.
_BOOT = "import sys; sys.path[:] = sys.argv[1:]; from actrec.video.worker import serve; serve()"
_POLL_S = 0.05


class DecodePool:
    """Up to `workers` processes, started when first needed.

    A job may take `timeout_s` seconds, and go `stall_s` seconds without reading a packet or an image.
    """

    def __init__(self, workers: int, timeout_s: float = TIMEOUT_S, stall_s: float = STALL_S) -> None:
        if workers < 1:
            raise ActrecError(f"workers must be at least 1, got {workers}")
        self.workers, self._timeout_s, self._stall_s = workers, timeout_s, stall_s
        self._threads = ThreadPoolExecutor(workers)
        self._closed = Event()
        self._idle: LifoQueue[_Process | None] = LifoQueue()
        for _ in range(workers):
            self._idle.put(None)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._closed.set()
        self._threads.shutdown(cancel_futures=True)
        while not self._idle.empty():
            if process := self._idle.get():
                process.stop()

    def map[Result](
        self,
        function: Callable[..., Result],
        jobs: Iterable[tuple[Any, ...]],
        ahead: int | None = None,
        follows: Iterable[bool] = repeat(False),
    ) -> Iterator[Result | VideoError]:
        """Yield `function(*job)` for each job in order, or the `VideoError` that ended it.

        At most `ahead` jobs (twice the workers by default) are taken beyond the one being yielded.
        A job that `follows` waits for the one before, and takes the worker that has been free the shortest.
        `function` must be importable. Any other exception from it is raised here.
        """
        messages, abandoned = (pickle.dumps((Path.cwd(), function, job)) for job in jobs), Event()
        ends = pairwise(Event() for _ in count())
        try:
            yield from self._threads.map(
                self._run, messages, repeat(abandoned), follows, ends, buffersize=ahead or 2 * self.workers
            )
        finally:
            abandoned.set()

    def _run(self, message: bytes, abandoned: Event, follows: bool, ends: tuple[Event, Event]) -> Any:
        def unwanted() -> bool:
            return abandoned.is_set() or self._closed.is_set()

        before, own = ends
        while follows and not before.wait(_POLL_S):
            if unwanted():
                return None
        process = self._idle.get()
        try:
            if process is None or not process.alive():
                process = _Process()
                # An empty job waits out the start, which is not the video's time.
                if failure := process.ask(pickle.dumps((".", int, ())), TIMEOUT_S, TIMEOUT_S, unwanted):
                    return failure
            return process.ask(message, self._timeout_s, self._stall_s, unwanted)
        finally:
            self._idle.put(process)
            own.set()


class _Process:
    def __init__(self) -> None:
        # In a session of its own, a worker never sees the terminal's Ctrl-C.
        self._popen = subprocess.Popen(
            [sys.executable, "-c", _BOOT, *map(str, sys.path)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            start_new_session=True,
        )
        self._jobs = cast(IO[bytes], self._popen.stdin)
        self._ended = Event()
        self._replies = listen(cast(IO[bytes], self._popen.stdout), on_end=self._ended.set)

    def alive(self) -> bool:
        if self._ended.is_set():
            self.stop()
        return self._popen.poll() is None

    def stop(self) -> int:
        self._popen.kill()
        with suppress(OSError):
            self._jobs.close()
        return self._popen.wait()

    def ask(self, message: bytes, timeout_s: float, stall_s: float, unwanted: Callable[[], bool]) -> Any:
        with suppress(OSError):  # A worker that has just died is noticed below.
            send(self._jobs, message)
        # Waits are counted, not clocked, so that a suspended command does not wake up to a timeout.
        waited_s = silent_s = 0.0
        while True:
            with suppress(Empty):
                if (reply := self._replies.get(timeout=_POLL_S)) != BEAT:
                    break
                silent_s = 0.0
            waited_s, silent_s = waited_s + _POLL_S, silent_s + _POLL_S
            if self._ended.is_set():
                return VideoError(
                    f"the decoder crashed (exit status {self.stop()}); re-encode it with ffmpeg"
                )
            if silent_s > stall_s:
                self.stop()
                return VideoError(f"the decoder hung for {stall_s:g} seconds; re-encode it with ffmpeg")
            if unwanted() or waited_s > timeout_s:
                self.stop()
                return VideoError(f"decoding took more than {timeout_s:g} seconds; cut or re-encode it")
        result, bug = pickle.loads(reply)
        if bug is not None:
            raise bug
        return result
