"""The tokenizer, image processor and feature extractor that a repository has."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import transformers

from trtbuild.errors import ModelError
from trtbuild.sources import hub
from trtbuild.sources.request import first_line

_VOCABULARIES = ("tokenizer.json", "vocab.*", "*.model", "*.spm", "*.tiktoken")


@dataclass(frozen=True)
class Processors:
    """Each is None without its files. The library would make up an empty one."""

    folder: Path
    trust_code: bool

    @cached_property
    def tokenizer(self) -> Any:
        return self._load("AutoTokenizer") if self._has(*_VOCABULARIES) else None

    @cached_property
    def images(self) -> Any:
        is_timm = "pretrained_cfg" in hub.settings(self.folder)
        return self._load("AutoImageProcessor") if is_timm or self._has("*processor_config.json") else None

    @cached_property
    def audio(self) -> Any:
        return self._load("AutoFeatureExtractor") if self._has("*processor_config.json") else None

    def _has(self, *patterns: str) -> bool:
        return any(any(self.folder.glob(pattern)) for pattern in patterns)

    def _load(self, name: str) -> Any:
        try:
            return getattr(transformers, name).from_pretrained(self.folder, trust_remote_code=self.trust_code)
        except Exception as error:
            raise ModelError(
                f"transformers' {name} cannot read the files in {self.folder}.",
                "Download or save them again, or install what it asks for.",
                details=[first_line(error)],
            ) from error
