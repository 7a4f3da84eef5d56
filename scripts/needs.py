"""Print what `make engine` must see to first: an extra to install, `example` to generate one, or nothing.

usage: needs.py CONFIG [arguments of `trtbuild build`]
"""

import argparse
import runpy
import sys
from pathlib import Path

from trtbuild import Error, config, sources
from trtbuild.config.model import ModelSection
from trtbuild.config.values import hub_address
from trtbuild.sources.source import KINDS

missing_example = runpy.run_path(str(Path(__file__).parents[1] / "examples/generate.py"))["missing_example"]


def extra_for(model: ModelSection) -> str:
    """Nothing can be fetched from the Hub until the extra is there."""
    if address := hub_address(model.path):
        return "timm" if address.startswith("hf://timm/") else "hf"
    return KINDS[sources.identify(model).kind].extra


def needs(path: str, overrides: list[str]) -> str:
    """A faulty config or model needs nothing: the build will say what is wrong with it."""
    try:
        if not config.is_config(path):
            return extra_for(config.for_model(path).config.model)
        if not Path(path).is_file():
            return ""  # a pipe can be read only once
        model = config.load(path, overrides).config.model
        example = missing_example(Path(path))
        if example and model.path and model.path.resolve().is_relative_to(example.resolve()):
            return "example"
        return extra_for(model)
    except (Error, OSError):
        return ""


if __name__ == "__main__":
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    parser.add_argument("--set", action="append", nargs="?", default=[])
    settings = [setting for setting in parser.parse_known_args(sys.argv[2:])[0].set if setting]
    print(needs(sys.argv[1], settings))
