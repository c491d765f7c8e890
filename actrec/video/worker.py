"""The process behind a `DecodePool`. A message is a pickle, wrapped in another that marks its end."""

import os
import pickle
import time
import traceback
from collections.abc import Callable
from contextlib import suppress
from queue import SimpleQueue
from threading import Thread
from typing import IO

from actrec.errors import VideoError

BEAT = b""
_BEAT_EVERY_S = 0.1

_replies: IO[bytes] | None = None
_next_beat = 0.0


def beat() -> None:
    """In a worker, tell the pool that the job is still moving. Elsewhere, do nothing."""
    global _next_beat
    if _replies and time.monotonic() > _next_beat:
        _next_beat = time.monotonic() + _BEAT_EVERY_S
        send(_replies, BEAT)


def send(pipe: IO[bytes], message: bytes) -> None:
    pickle.dump(message, pipe)
    pipe.flush()


def listen(pipe: IO[bytes], on_end: Callable[[], object]) -> SimpleQueue[bytes]:
    """A queue that a thread fills with the pipe's messages."""
    messages: SimpleQueue[bytes] = SimpleQueue()

    def receive() -> None:
        with pipe, suppress(EOFError, OSError, pickle.UnpicklingError):
            while True:
                messages.put(pickle.load(pipe))
        on_end()

    Thread(target=receive, daemon=True).start()
    return messages


def serve() -> None:
    """Answer jobs until the parent's end of the pipe closes, even if that is in the middle of one."""
    global _replies
    _replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # What a job prints must not mix with the replies.
    jobs = listen(os.fdopen(os.dup(0), "rb"), on_end=lambda: os._exit(0))
    with suppress(BrokenPipeError):
        while True:
            send(_replies, _answer(jobs.get()))
    os._exit(0)


def _answer(message: bytes) -> bytes:
    """A pickled pair: what to yield, and a bug to raise instead."""
    try:
        folder, function, arguments = pickle.loads(message)
        os.chdir(folder)
        return pickle.dumps((function(*arguments), None), protocol=5)
    except VideoError as error:
        return pickle.dumps((error, None))
    except MemoryError:
        return pickle.dumps((VideoError("ran out of memory while decoding; use fewer workers"), None))
    except Exception as error:
        error.add_note(f"In a decoding worker:\n{traceback.format_exc()}")
        return pickle.dumps((None, error))
