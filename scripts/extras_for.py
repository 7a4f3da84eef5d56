"""Print the extras that building a config needs, so that `make engine` installs no more than those.

usage: extras_for.py CONFIG [arguments of `trtbuild build`]
"""

import argparse
import sys
from pathlib import Path

from trtbuild import Error, config, sources

EXTRA_OF_PACKAGE = {"tensorflow": "tf", "tf2onnx": "tf", "torch": "torch"}
EXAMPLE_MODELS = Path(__file__).resolve().parents[1] / "models"


def extras_for(path: str, overrides: list[str]) -> set[str]:
    """Nothing is needed for a faulty config or model: the build will say what is wrong with it."""
    try:
        read = config.load(path, overrides) if config.is_config(path) else config.for_model(path)
        model = read.config.model
        if model.path and model.path.parent == EXAMPLE_MODELS and not model.path.exists():
            return {"tf"} if model.path.stem.endswith("-seeded") else set()
        packages = sources.identify(model).packages
    except (Error, OSError):
        return set()
    return {EXTRA_OF_PACKAGE[package] for package in packages if package in EXTRA_OF_PACKAGE}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    parser.add_argument("--set", action="append", nargs="?", default=[])
    settings = [setting for setting in parser.parse_known_args(sys.argv[2:])[0].set if setting]
    print(*sorted(extras_for(sys.argv[1], settings)))
