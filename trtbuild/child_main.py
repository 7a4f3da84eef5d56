"""The loop that a child process runs: read a call, make it, send back its result."""

import ctypes
import os
import pickle
import signal
import sys
import threading
import time
import traceback
from collections.abc import Callable
from typing import Any

from trtbuild import progress
from trtbuild.errors import Error

_PR_SET_PDEATHSIG = 1


def _die_with(parent: int) -> None:
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.5)
        os._exit(1)

    # On Windows a launcher stands between the two, and the closed pipe ends the loop instead.
    if sys.platform != "win32":
        threading.Thread(target=watch, daemon=True).start()


def _attempt(call: Callable[[], Any]) -> tuple[str, Any]:
    try:
        return "result", call()
    except Error as error:
        return "error", error
    except MemoryError:
        return "memory", None
    except OSError as error:
        traceback.print_exc()
        return ("error", error) if error.errno else ("unexpected", str(error))
    except Exception as error:
        traceback.print_exc()
        return "unexpected", f"{type(error).__name__}: {' '.join(str(error).split())[:600]}"


def serve(parent: int) -> None:
    _die_with(parent)
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent handles Ctrl-C, and stops this process
    requests, replies = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    sending = threading.Lock()

    def send(reply: tuple[str, Any]) -> None:
        with sending:
            pickle.dump(reply, replies, protocol=5)
            replies.flush()

    with progress.listening(lambda event: send(("progress", event))):
        while requests.peek(1):
            folder, sys.path[:], work = pickle.load(requests)
            os.chdir(folder)
            reply = _attempt(lambda: pickle.loads(work)())  # noqa: B023 - called at once
            sys.stdout.flush()
            sys.stderr.flush()
            send(reply)
            del reply, work
    os._exit(0)
