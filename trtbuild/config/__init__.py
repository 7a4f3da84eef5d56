"""The typed config, and how it is read."""

from trtbuild.config.schema import Config

__all__ = ["Config"]
