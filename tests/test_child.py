import os
import subprocess
import sys
import time
from functools import partial

import psutil
import pytest

from trtbuild import Error, child

ROLE = child.Role("the helper")


def test_calls_share_a_process_until_it_crashes():
    first = child.call(ROLE, os.getpid)
    assert child.call(ROLE, os.getpid) == first != os.getpid()
    with pytest.raises(Error, match="The helper crashed"):
        child.call(ROLE, os.abort)
    assert child.call(ROLE, os.getpid) != first


def test_a_call_after_warming_up_gets_its_own_answer():
    role = child.Role("the warmed helper")
    child.warm_up(role, partial(int, "fails"))
    assert child.call(role, partial(int, "7")) == 7


def test_a_hang_meets_its_timeout():
    pid = child.call(ROLE, os.getpid)
    with pytest.raises(child.ChildTimeoutError, match=r"0\.2 s"):
        child.call(ROLE, partial(time.sleep, 60), timeout=0.2)
    assert not psutil.pid_exists(pid)


def test_noise_goes_to_the_log(tmp_path, capfd):
    child.call(ROLE, partial(print, "chatter"), log=tmp_path / "log")
    assert (tmp_path / "log").read_text() == "chatter\n"
    assert capfd.readouterr() == ("", "")


def test_a_child_dies_with_a_killed_parent():
    script = """
import functools, os, time
from trtbuild import child
with child.scope():
    print(child.call(child.Role("x"), os.getpid), flush=True)
    child.call(child.Role("x"), functools.partial(time.sleep, 60))
"""
    with subprocess.Popen([sys.executable, "-c", script], stdout=subprocess.PIPE) as parent:
        orphan = psutil.Process(int(parent.stdout.readline()))
        parent.kill()
    _, alive = psutil.wait_procs([orphan], timeout=3)
    assert not [process for process in alive if process.status() != psutil.STATUS_ZOMBIE]
