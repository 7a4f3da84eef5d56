"""What the declarations say about a key: its type, its neighbours, and how a message spells it."""

from collections.abc import Iterator
from typing import Any, TypeGuard, get_args, get_origin

from trtbuild.config.schema import Config
from trtbuild.config.section import Section, bare
from trtbuild.errors import Key


def is_section(kind: Any) -> TypeGuard[type[Section]]:
    return get_origin(kind) is None and isinstance(kind, type) and issubclass(kind, Section)


def member_type(kind: Any, part: str | int) -> Any:
    """The declared type of `part` inside a value of type `kind`; Any where nothing is declared."""
    if is_section(kind):
        declared = kind.model_fields.get(str(part))
        return bare(declared.annotation) if declared else Any
    return bare(get_args(kind)[-1]) if get_origin(kind) in (list, dict) else Any


def type_at(key: Key) -> Any:
    kind: Any = Config
    for part in key:
        kind = member_type(kind, part)
    return kind


def names_in(kind: Any) -> list[str]:
    """The keys that a file may hold in a section."""
    return (
        [name for name, field in kind.model_fields.items() if not field.exclude] if is_section(kind) else []
    )


def every_key() -> Iterator[Key]:
    for section in names_in(Config):
        yield (section,)
        yield from ((section, name) for name in names_in(member_type(Config, section)))


def dotted(key: Key) -> str:
    return "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in key).removeprefix(".")
