"""The typed config, and how it is read."""

from trtbuild.config.loading import Loaded, is_config, load, of_report
from trtbuild.config.schema import Config
from trtbuild.config.trtexec import for_model, parse_shapes

__all__ = ["Config", "Loaded", "for_model", "is_config", "load", "of_report", "parse_shapes"]
