"""The base of every section: which keys it takes, and how loosely they may be typed."""

from collections.abc import Mapping
from types import UnionType
from typing import Annotated, Any, ClassVar, Literal, Union, get_args, get_origin

from pydantic import BaseModel, ConfigDict, model_validator
from typing_extensions import Self

from trtbuild.config.spelling import items_of, meant, shown
from trtbuild.errors import Key


class BadValueError(ValueError):
    """What a validator raises. `key` leads from the validated value to the part at fault."""

    def __init__(self, message: str, remedy: str = "", key: Key = ()) -> None:
        super().__init__(message)
        self.remedy = remedy
        self.key = key


def bare(annotation: Any) -> Any:
    """A field's type without `| None` and without its validators."""
    if get_origin(annotation) is Annotated:
        return bare(get_args(annotation)[0])
    if get_origin(annotation) in (Union, UnionType):
        members = [member for member in get_args(annotation) if member is not type(None)]
        return bare(members[0]) if len(members) == 1 else annotation
    return annotation


def _as_declared(value: Any, annotation: Any, key: Key) -> Any:
    """Forgive what can mean only one thing: a choice in capitals, a list of one without its brackets."""
    kind = bare(annotation)
    origin, members = get_origin(kind), get_args(kind)
    if origin is Literal and isinstance(value, str):
        return meant(value, (member for member in members if isinstance(member, str))) or value
    if origin is list:
        items = value if isinstance(value, list | tuple) else [value]
        return [_as_declared(item, members[0], (*key, index)) for index, item in enumerate(items)]
    if origin is dict and isinstance(value, Mapping):
        return {str(name): _as_declared(item, members[1], (*key, str(name))) for name, item in value.items()}
    if origin is tuple and ... not in members and isinstance(value, str):
        return items_of(value)
    if kind is str and isinstance(value, int) and not isinstance(value, bool):
        return str(value)  # exporters number their tensors
    if kind is int and isinstance(value, bool):
        raise BadValueError(f"Expected a number, but got {shown(value)}.", key=key)
    return value


class Section(BaseModel):
    """A mapping of known keys. A key left empty has its default."""

    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True)
    locations: ClassVar[tuple[str, ...]] = ()  # keys that name files, of which only the contents count

    @property
    def cache_key(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name not in self.locations}

    def only(self, *keys: str) -> Self:
        """A copy with only these dotted keys. Reading another is an AttributeError."""
        part = self.model_copy()
        for name, value in vars(self).items():
            inner = [key.removeprefix(f"{name}.") for key in keys if key.startswith(f"{name}.")]
            if name not in keys and inner:
                vars(part)[name] = value.only(*inner)
            elif name not in keys:
                del vars(part)[name]
        return part

    @classmethod
    def respelt(cls, data: Mapping[Any, Any]) -> dict[str, Any]:
        """`data` with each key that this section knows in its declared spelling."""
        result: dict[str, Any] = {}
        for key, value in data.items():
            name = key if key in cls.model_fields else meant(key, cls.model_fields) or str(key)
            if name in result:
                raise BadValueError(f"'{name}' is given twice.", "Keep one of them.", key=(str(key),))
            result[name] = value
        return result

    @classmethod
    def spelt_out(cls, data: Any) -> Any:
        """`data` with this section's shorthands written in full."""
        return cls.respelt(data) if isinstance(data, Mapping) else data

    @model_validator(mode="before")
    @classmethod
    def _forgive(cls, data: Any) -> Any:
        data = cls.spelt_out(data)
        if not isinstance(data, Mapping):
            return data
        fields = cls.model_fields
        return {
            key: _as_declared(value, fields[key].annotation, (key,)) if key in fields else value
            for key, value in data.items()
            if value is not None or key not in fields
        }
