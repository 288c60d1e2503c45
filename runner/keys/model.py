"""The base class of the frozen models that declare a mapping's keys, with their types and help."""

from collections.abc import Generator
from dataclasses import replace
from typing import Any, ClassVar, Self

from pydantic import BaseModel, ConfigDict, Field, PrivateAttr, ValidationError

from runner.errors import JobError, Place
from runner.keys.kinds import Kind
from runner.keys.tree import ConfigNode


def key(help: str, default: Any = ..., is_added: bool = False) -> Any:
    """Declares a field. A field without a default is required.

    Checkpoints and sweeps store a digest of the keys. A key that `is_added` to a released model is part of that digest
    only where the user writes it, so that the stored digests stay valid.
    """
    return Field(default, description=help, repr=not is_added)


class Keys(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)

    speed_keys: ClassVar[frozenset[str]] = frozenset()  # They change no result, so a checkpoint's digest omits them.

    _place: Place = PrivateAttr(Place("job"))
    _places: dict[str, Place] = PrivateAttr({})

    @classmethod
    def parse(cls, node: ConfigNode) -> Self:
        fields = cls.fields_by_key()
        entries = node.mapping(list(fields))
        try:
            model = cls.model_validate({fields[key]: child.plain() for key, child in entries.items()})
        except ValidationError as invalid:
            problem = invalid.errors()[0]
            key = str(problem["loc"][0]).removesuffix("_")
            if problem["type"] == "missing":
                raise node.error(f"needs the key '{key}'") from None
            raise entries[key].error(problem["msg"].removeprefix("Value error, ")) from None
        model._place = node.place
        model._places = {key: child.place for key, child in entries.items()}
        model.check()
        return model

    @classmethod
    def fields_by_key(cls) -> dict[str, str]:
        """Returns the field of each key. That of a key which is a Python keyword, such as `from`, ends in `_`."""
        return {name.removesuffix("_"): name for name in cls.model_fields}

    @classmethod
    def kinds(cls) -> dict[str, Kind]:
        return {key: cls.model_fields[name].metadata[0] for key, name in cls.fields_by_key().items()}

    @classmethod
    def help(cls) -> list[tuple[str, str, str, str]]:
        """Returns a row for each key: its name, the values that it takes, its default and its meaning."""
        rows = []
        for name, field_name in cls.fields_by_key().items():
            field = cls.model_fields[field_name]
            default = field.default[0] if isinstance(field.default, tuple) and field.default else field.default
            shown = "required" if field.is_required() else "" if default in (None, ()) else str(default).lower()
            rows.append((name, cls.kinds()[name].text, shown, field.description or ""))
        return rows

    def __iter__(self) -> Generator[tuple[str, Any], None, None]:
        """Yields each key with its value, apart from the `is_added` keys that the user did not write."""
        fields = type(self).model_fields
        return (item for item in super().__iter__() if fields[item[0]].repr or self.given(item[0]))

    def check(self) -> None:
        """Raises JobError if keys that are each valid do not go together. Subclasses override it."""

    def given(self, *keys: str) -> list[str]:
        """Returns those of `keys` that the user wrote."""
        return [key for key in keys if {key, f"{key}_"} & self.model_fields_set]

    def place(self, key: str | None = None) -> Place:
        if key is None:
            return self._place
        return self._places.get(key) or replace(self._place, key=key)

    def error(self, message: str, key: str | None = None) -> JobError:
        return JobError(message, self.place(key))
