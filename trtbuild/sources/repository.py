"""The caller's side of what only a Hugging Face model's library can tell."""

from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

from trtbuild import child, records
from trtbuild.config import Config
from trtbuild.config.around import PreprocessSection
from trtbuild.config.profiles import InputProfile
from trtbuild.outcome import Json
from trtbuild.profiles import Profile
from trtbuild.sources import worker
from trtbuild.sources.converting import role_for
from trtbuild.sources.request import SourceSpec
from trtbuild.sources.source import Source

COMPLETION_READS = ("model", "dims", "profiles", "preprocess")


def completion(source: Source, config: Config, work: Path) -> Json:
    arguments = (_request(source, config), config.dims, config.profiles, config.preprocess)
    call = partial(worker.call, "hf.completing", "complete", *arguments)
    found: Json = child.call(role_for(source.kind, config.model.handlers), call, log=work / "load.log")
    return found


def completed(config: Config, found: Mapping[str, Any]) -> Config:
    """With profiles in place of `dims`."""
    profiles = [{k: InputProfile.model_validate(v) for k, v in each.items()} for each in found["profiles"]]
    preprocess = found["preprocess"] and PreprocessSection.model_validate(found["preprocess"])
    return config.model_copy(update={"dims": [], "profiles": profiles, "preprocess": preprocess})


def write_samples(
    source: Source,
    config: Config,
    files: dict[str, Path],
    profiles: list[Profile],
    caches: dict[str, records.Cache],
    work: Path,
) -> list[str]:
    role = role_for("transformers" if source.is_onnx else source.kind, config.model.handlers)
    arguments = (_request(source, config), files, profiles, caches, work)
    warnings: list[str] = child.call(
        role, partial(worker.call, "hf.samples", "write_samples", *arguments), log=work / "samples.log"
    )
    return warnings


def _request(source: Source, config: Config) -> SourceSpec:
    assert source.repository
    model = config.model
    return SourceSpec(
        source.token,
        source.kind,
        source.repository,
        trust_code=model.trust_code,
        task=model.task,
        part=model.part,
    )
