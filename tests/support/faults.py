"""Faulty work for the builder's child. Those that crash do so on Softsign, and are real otherwise."""

import os
import resource
import signal
import time

from trtbuild.engine.build import building
from trtbuild.engine.parser import parsing

_TRIGGER = b"Softsign"


def _crash():
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    os.kill(os.getpid(), signal.SIGSEGV)


def crashing_parser(library, models, folder):
    if any(_TRIGGER in model for model in models):
        _crash()
    return parsing.parse_each(library, models, folder)


def crashing_builder(library, request):
    if _TRIGGER in request.onnx.read_bytes():
        _crash()
    return building.attempt(library, request)


def hanging_builder(library, request):
    time.sleep(600)


def killed_builder(library, request):
    os.kill(os.getpid(), signal.SIGKILL)
