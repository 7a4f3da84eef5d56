"""From a config file's bytes to its text, whichever editor saved it."""

import re
from pathlib import Path

from trtbuild.errors import ConfigError

LARGEST_FILE = 256 << 10
_ENCODINGS = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252")
_NO_CONTENT = re.compile(r"```\w*\s*|//(\s.*)?")  # a Markdown fence, or a comment in JSON
# No-break and zero-width spaces come with text copied from a web page. Inside a name they stay.
_PASTED_SPACE = re.compile(r"(^|(?<=[-:,\[{]))[ \u00a0\u202f\u200b]+")


def located(error: ConfigError, location: str) -> ConfigError:
    error.location = location
    return error


def read_text(path: Path) -> str:
    try:
        with path.open("rb") as file:
            content = file.read(LARGEST_FILE + 1)
    except FileNotFoundError as error:
        raise ConfigError(
            f"There is no config file at {path}.", "Check the path; `trtbuild init MODEL` prints a config."
        ) from error
    except (OSError, ValueError) as error:
        cause = getattr(error, "strerror", error)
        raise ConfigError(f"The config {path} cannot be read: {cause}.") from error
    if len(content) > LARGEST_FILE:
        raise ConfigError(
            f"{path} is larger than {LARGEST_FILE >> 10} KiB, the limit for a config.",
            "A config is a short YAML file that names the model; samples belong under `data.path`.",
        )
    return decode(content)


def decode(content: bytes) -> str:
    """Not with charset_normalizer, which takes some short texts in valid UTF-8 for UTF-16 or Windows-1252."""
    import chardet  # slow to import, and not needed for a config from Python

    content = content.rstrip(b"\x1a")  # DOS ends a file so
    found = chardet.detect(content, max_bytes=LARGEST_FILE, include_encodings=_ENCODINGS)["encoding"]
    return re.sub(r"\r+\n|\r", "\n", content.decode(found or "utf-8", "replace").lstrip("\ufeff"))


def tidied(text: str) -> str:
    """`text` without what YAML refuses although it can mean only one thing. Lines keep their numbers."""
    return "\n".join(map(_tidied_line, text.split("\n")))


def _tidied_line(line: str) -> str:
    line = _PASTED_SPACE.sub(lambda space: " " * len(space[0].replace("\u200b", "")), line).rstrip()
    content = line.lstrip(" \t")
    if content.startswith("#") or _NO_CONTENT.fullmatch(content):
        return ""
    # Only a tab that indents is ambiguous.
    return line.removesuffix(content) + content.replace("\t", " ")
