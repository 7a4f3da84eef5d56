"""What each backend and version can do. Importing this imports nothing heavy."""

from trtbuild.target.description import AMPERE, CLASSIC, RTX, TITLES, Target, is_release, version_of
from trtbuild.target.refusal import Cause, Refusal

__all__ = ["AMPERE", "CLASSIC", "RTX", "TITLES", "Cause", "Refusal", "Target", "is_release", "version_of"]
