"""The kinds of value that a config holds."""

from pathlib import Path

from pydantic import BaseModel, ConfigDict

Seconds = float
ByteCount = int
Number = float
FilePath = Path
Sizes = tuple[int, ...]


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True, use_attribute_docstrings=False)
