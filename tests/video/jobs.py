"""Functions for pool workers to run."""

import os
import signal
import sys
import time

from actrec.errors import VideoError
from actrec.video.worker import beat


def act(action):
    match action:
        case "fail":
            raise VideoError("no good")
        case "bug":
            raise KeyError("oops")
        case "crash":
            os.kill(os.getpid(), signal.SIGKILL)
        case "hang":
            print("hanging", file=sys.stderr, flush=True)
            time.sleep(60)
        case "busy":
            for _ in range(100):
                beat()
                time.sleep(0.01)
        case "pid":
            return os.getpid()
        case "slow pid":
            time.sleep(0.2)
            return os.getpid()
        case "torch":
            return "torch" in sys.modules
        case "print":
            print("noise", flush=True)
        case "slow":
            time.sleep(0.2)
    return action


def slow_pid(_):
    return act("slow pid")
