"""Print the extra that a config's model needs, if any, so that `make engine` installs no more than that.

usage: extra_for.py CONFIG [arguments of `trtbuild build`]
"""

import argparse
import sys
from pathlib import Path

from trtbuild import Error, config, sources
from trtbuild.sources.source import KINDS

EXAMPLE_MODELS = Path(__file__).resolve().parents[1] / "models"


def extra_for(path: str, overrides: list[str]) -> str:
    """Nothing is needed for a faulty config or model: the build will say what is wrong with it."""
    try:
        read = config.load(path, overrides) if config.is_config(path) else config.for_model(path)
        model = read.config.model
        if model.path and model.path.parent == EXAMPLE_MODELS and not model.path.exists():
            return "tf" if model.path.stem.endswith("-seeded") else ""
        return KINDS[sources.identify(model).kind].extra
    except (Error, OSError):
        return ""


if __name__ == "__main__":
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    parser.add_argument("--set", action="append", nargs="?", default=[])
    settings = [setting for setting in parser.parse_known_args(sys.argv[2:])[0].set if setting]
    print(extra_for(sys.argv[1], settings))
