"""Which files under `data.path` are samples, and which are left out."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from trtbuild import files
from trtbuild.errors import ConfigError, listed

KEY = ("data", "path")
ARRAY_SUFFIXES = frozenset({".npy", ".npz"})
IMAGE_SUFFIXES = frozenset({
    ".apng", ".avif", ".bmp", ".dib", ".gif", ".j2k", ".jfif", ".jp2", ".jpe", ".jpeg", ".jpg", ".pbm",
    ".pfm", ".pgm", ".pjp", ".pjpeg", ".png", ".pnm", ".ppm", ".tga", ".tif", ".tiff", ".webp",
})  # fmt: skip
TEXT_SUFFIXES = frozenset({".txt", ".jsonl", ".ndjson", ".csv", ".tsv"})
AUDIO_SUFFIXES = frozenset({".wav", ".flac", ".ogg", ".opus", ".mp3", ".aiff", ".aif"})
FOR_THE_ENCODER = "encoder."  # in a decoder's sample, what the encoder was given
_KINDS = (
    "Samples are .npz files, .npy files, images, or Polygraphy's JSON. "
    "A Hugging Face model also takes text (.txt, .jsonl, .csv) and audio."
)


@dataclass(frozen=True)
class Found:
    samples: list[Path]
    left_out: dict[str, list[str]]  # names within the folder, by the reason

    @property
    def warnings(self) -> list[str]:
        return [
            f"Left out of data.path, as {reason} ({len(names)}): {listed(names)}."
            for reason, names in self.left_out.items()
        ]


def label_files(path: Path) -> list[Path]:
    if not path.exists():
        raise ConfigError(f"The labels {path} do not exist.", "Correct data.labels.", key=("data", "labels"))
    return (
        [path]
        if path.is_file()
        else [file for file, fault in _entries(path, {files.real(path)}) if not fault]
    )


def is_raw(path: Path) -> bool:
    """Whether the samples are text or audio, which only a model's own processor can read."""
    return find_files(path, raw=True).samples[0].suffix.lower() in TEXT_SUFFIXES | AUDIO_SUFFIXES


def find_files(path: Path, labels: Path | None = None, *, raw: bool = False) -> Found:
    """Sorted, from subfolders and linked folders too. Text and JSON count only where nothing else does."""
    if not path.exists():
        raise ConfigError(f"The sample data {path} does not exist.", _KINDS, key=KEY)
    entries = {path: None} if path.is_file() else dict(sorted(_entries(path, {files.real(path)})))
    if labels == path:  # beside the samples, only YOLO's text files are labels
        entries = {file: fault for file, fault in entries.items() if file.suffix != ".txt"}
    elif labels and labels.is_relative_to(path):
        entries = {file: fault for file, fault in entries.items() if not file.is_relative_to(labels)}
    arrays, images, sounds, texts, documents = (
        [file for file, fault in entries.items() if not fault and file.suffix.lower() in suffixes]
        for suffixes in (ARRAY_SUFFIXES, IMAGE_SUFFIXES, AUDIO_SUFFIXES, TEXT_SUFFIXES, {".json"})
    )
    if arrays and images:
        raise ConfigError(
            f"{path} holds both arrays ({arrays[0].name}) and images ({images[0].name}).",
            "Keep one kind of sample in the folder.",
            key=KEY,
        )
    if not (samples := arrays or images or (raw and (sounds or texts)) or documents):
        others = f", only {listed(file.name for file in entries)}" if entries and path.is_dir() else ""
        raise ConfigError(f"{path} holds no samples{others}.", _KINDS, key=KEY)
    left_out: dict[str, list[str]] = {}
    for file in sorted(entries.keys() - samples):
        left_out.setdefault(entries[file] or "not samples", []).append(file.relative_to(path).as_posix())
    return Found(samples, left_out)


def _entries(folder: Path, seen: set[Path]) -> Iterator[tuple[Path, str | None]]:
    """Each file, and each folder that is not entered, with the reason if it cannot be a sample."""
    for entry in sorted(folder.iterdir(), key=lambda each: (each.is_symlink(), each)):
        if entry.name.startswith(".") or entry.name == "__MACOSX":
            yield entry, "hidden"
        elif not entry.is_dir():
            yield entry, None if entry.is_file() else "broken links or special files"
        elif (real := files.real(entry)) in seen:
            yield entry, "folders that were read already"
        else:
            seen.add(real)
            yield from _entries(entry, seen)
