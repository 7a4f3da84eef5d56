"""Which files under `data.path` are samples."""

from pathlib import Path

from trtbuild.errors import ConfigError

KEY = ("data", "path")
ARRAY_SUFFIXES = frozenset({".npy", ".npz"})
IMAGE_SUFFIXES = frozenset(
    {".bmp", ".gif", ".jpeg", ".jpg", ".pgm", ".png", ".ppm", ".tif", ".tiff", ".webp"}
)
_KINDS = "Samples are .npz files, .npy files, images, or Polygraphy's JSON."


def find_files(path: Path) -> list[Path]:
    """Sorted, from subfolders too. JSON counts only where nothing else does: it is often labels."""
    if not path.exists():
        raise ConfigError(f"The sample data {path} does not exist.", _KINDS, key=KEY)
    found = [path] if path.is_file() else sorted(_visible_files(path))
    arrays, images, documents = (
        [file for file in found if file.suffix.lower() in suffixes]
        for suffixes in (ARRAY_SUFFIXES, IMAGE_SUFFIXES, {".json"})
    )
    if arrays and images:
        raise ConfigError(
            f"{path} holds both arrays ({arrays[0].name}) and images ({images[0].name}).",
            "Keep one kind of sample in the folder.",
            key=KEY,
        )
    if not (files := arrays or images or documents):
        raise ConfigError(f"{path} holds no samples.", _KINDS, key=KEY)
    return files


def _visible_files(folder: Path) -> list[Path]:
    return [
        file
        for file in folder.rglob("*")
        if not any(part.startswith(".") for part in file.relative_to(folder).parts) and not file.is_dir()
    ]
