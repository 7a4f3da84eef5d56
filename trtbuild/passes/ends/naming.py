"""Keep the config's names of the classes with the graph."""

from pathlib import Path

from trtbuild.around import class_names
from trtbuild.config.text import decode
from trtbuild.errors import ConfigError
from trtbuild.rewrite.context import Context
from trtbuild.shapes import notes


def note_class_names(context: Context) -> None:
    if asked := context.config.postprocess:
        names = _lines(asked.labels_file) if asked.labels_file else asked.labels
        if names:
            notes.write(context.model, class_names.KEY, [name.strip() for name in names])


def _lines(file: Path) -> list[str]:
    if not file.is_file():
        key = ("postprocess", "labels_file")
        raise ConfigError(
            f"{file} is not a file.", "Give a text file with one class's name on each line.", key=key
        )
    return decode(file.read_bytes()).strip().splitlines()
