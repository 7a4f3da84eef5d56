"""Lend this Python's classic TensorRT, and nothing else of its packages, to a virtual environment.

usage: link_tensorrt.py VENV

NGC containers and JetPack have their TensorRT beside the system's Python, where no new environment looks.
"""

import importlib.util
import shutil
import sys
from pathlib import Path

venv = Path(sys.argv[1]).absolute()
links = venv / "machine"
spec = importlib.util.find_spec("tensorrt")
home = Path(spec.origin).parents[1] if spec and spec.origin else None
if home is None or not home.is_relative_to(venv):  # it is, if the environment has been activated
    shutil.rmtree(links, ignore_errors=True)
if home and not home.is_relative_to(venv):
    links.mkdir()
    for package in home.glob("tensorrt*"):
        if not package.name.startswith(("tensorrt_rtx", "tensorrt_llm")):
            (links / package.name).symlink_to(package)
    for packages in venv.glob("lib/python*/site-packages"):
        (packages / "machine.pth").write_text(f"{links}\n", encoding="utf-8")
    print(f"Using this machine's TensorRT, from {home}", file=sys.stderr)
