"""Find the files of a TensorFlow checkpoint. A prefix is a string, since it may be empty after its folder."""

import os
import re
from pathlib import Path

from trtbuild.errors import ConfigError, ModelError, listed
from trtbuild.sources.refusals import refusal
from trtbuild.sources.sniffing import sniff

_PART = re.compile(r"\.(index|meta|data-\d{5}-of-\d{5})$")
_SHARD = re.compile(r"\.data-\d{5}-of-(\d{5})")
_COPY_ALL = "Copy all of the checkpoint's files: the .index and every .data-* file."


def prefix_of(path: Path) -> str | None:
    """The prefix that `path` means: itself, one of the checkpoint's files, or their folder."""
    if path.is_dir():
        return latest(path)
    if _PART.search(path.name):
        return _PART.sub("", str(path))
    if path.is_file():
        word = sniff(path)
        if word == "checkpoint-state":
            return latest(path.parent)
        return str(path) if word == "checkpoint-table" else None
    return str(path) if exists(str(path)) else None


def exists(prefix: str) -> bool:
    """Whether any of the variables' files is there."""
    return _is_single_file(prefix) or Path(f"{prefix}.index").is_file() or bool(_shards(prefix))


def latest(folder: Path) -> str | None:
    """The checkpoint that the folder's `checkpoint` file names, or the only one, or the last step of one."""
    state = folder / "checkpoint"
    text = state.read_text(errors="replace") if state.is_file() else ""
    if named := re.search(r'(?m)^model_checkpoint_path\s*:\s*"(.*)"', text):
        # The path may be one on the machine that trained the model.
        prefix = os.path.join(folder, re.split(r"[/\\]", named[1])[-1])  # noqa: PTH118
        if exists(prefix):
            return prefix
    found = {_PART.sub("", str(file)) for file in folder.iterdir() if _PART.search(file.name)}
    prefixes = sorted(filter(exists, found)) or sorted(found)
    steps = [re.fullmatch(r"(.*)-(\d+)", prefix) for prefix in prefixes]
    if len(prefixes) > 1 and all(steps) and len({step[1] for step in steps if step}) == 1:
        return max(prefixes, key=lambda prefix: int(prefix.rpartition("-")[2]))
    if len(prefixes) > 1:
        raise ConfigError(
            f"{folder} holds several checkpoints: {listed(Path(prefix).name for prefix in prefixes)}.",
            "Name one of them in model.checkpoint.",
            key=("model", "checkpoint"),
        )
    return prefixes[0] if prefixes else None


def files(prefix: str) -> list[Path]:
    """All the files of the variables, or an error that names the one that is missing."""
    if _is_single_file(prefix):
        return [Path(prefix)]
    index, shards = Path(f"{prefix}.index"), _shards(prefix)
    if not index.is_file():
        raise ModelError(f"The checkpoint's index, {index}, is missing.", _COPY_ALL)
    if (word := sniff(index)) != "checkpoint-table":
        if word in ("lfs", "annex", "html", "empty"):
            raise refusal(index, word)
        raise ModelError(f"The checkpoint's index, {index}, is truncated or damaged.", _COPY_ALL)
    if not shards:
        raise ModelError(f"The checkpoint is missing its data shards ({prefix}.data-*).", _COPY_ALL)
    count = max(int(shard.name[-5:]) for shard in shards)
    wanted = [Path(f"{prefix}.data-{number:05}-of-{count:05}") for number in range(count)]
    if missing := [shard.name for shard in wanted if not shard.is_file()]:
        raise ModelError(
            f"The checkpoint in {index.parent} is missing a shard: {listed(missing)}.", _COPY_ALL
        )
    for shard in wanted:
        if shard.stat().st_size < 1 << 20 and (word := sniff(shard)) in ("lfs", "annex", "html"):
            raise refusal(shard, word)
    return [index, *wanted]


def _is_single_file(prefix: str) -> bool:
    """The format before TensorFlow 0.12."""
    return Path(prefix).is_file() and sniff(Path(prefix)) == "checkpoint-table"


def _shards(prefix: str) -> list[Path]:
    folder, stem = os.path.split(prefix)
    beside = Path(folder).iterdir() if Path(folder).is_dir() else ()
    return [
        file for file in beside if file.name.startswith(stem) and _SHARD.fullmatch(file.name[len(stem) :])
    ]
