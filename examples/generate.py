"""Generate the seeded example model that a config points at, if it is missing. Otherwise do nothing.

usage: python examples/generate.py CONFIG
"""

import importlib
import os
import sys
import tempfile
from functools import partial
from pathlib import Path

from ruamel.yaml import YAML, YAMLError

MODELS = Path(__file__).resolve().parents[1] / "models"
# What each case writes under models/, and the module of cases/ that writes it.
CASES = {
    "east-seeded.pb": "east",
    "pointcloud-seeded.h5": "pointcloud",
    "loop-seeded": "loop",
    "mnist-seeded": "mnist",
}


def missing_example(config: Path) -> Path | None:
    """A config that cannot be read is left for trtbuild to explain."""
    try:
        model = YAML(typ="safe").load(config.read_bytes())["model"]
        path = (config.parent / (model["path"] if isinstance(model, dict) else model)).resolve()
        target = MODELS / path.relative_to(MODELS.resolve()).parts[0]
    except (OSError, ValueError, LookupError, TypeError, RecursionError, YAMLError):
        return None
    return target if target.name in CASES and not target.exists() else None


def write(name: str, path: Path) -> None:
    importlib.import_module(f"cases.{CASES[name]}").write(path)


def generate(target: Path) -> None:
    """Write the model in a child, which keeps TensorFlow's logging off the terminal."""
    from trtbuild import child
    from trtbuild.sources.converting import role_for

    role = role_for("frozen-graph")
    target.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=target.parent, prefix=".generating-") as folder:
        draft = Path(folder, target.name)
        child.call(role, partial(importlib.import_module("generate").write, target.name, draft))
        if not target.exists():  # another run may have finished first
            draft.replace(target)


def main() -> int:
    if len(sys.argv) != 2:
        print(__doc__, file=sys.stderr)
        return 2
    if (target := missing_example(Path(sys.argv[1]))) is None:
        return 0
    from trtbuild.errors import Error

    shown = os.path.relpath(target)
    print(f"Generating {shown}. Its weights are seeded random numbers, not trained.", file=sys.stderr)
    try:
        generate(target)
    except (Error, OSError) as error:
        print(error, file=sys.stderr)
        return getattr(error, "exit_status", 1)
    return 0


if __name__ == "__main__":
    sys.exit(main())
