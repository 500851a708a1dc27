"""Forms of pydantic models and protobuf messages, which bring JSON mappings of their own.

Neither mapping promises that a value comes back, so each is read back once as it is written.
"""

from __future__ import annotations

import inspect
from typing import Any

from .classes import CONSTANT
from .forms import KINDS, Convert, Form, Mismatch, Watch, expected, refuse_unknown
from .text import dump, parse


def _derives(cls: Any, module: str, name: str) -> bool:
    # By name, since neither library need be installed.
    return any((each.__module__, each.__name__) == (module, name) for each in cls.__mro__)


def is_pydantic(cls: Any) -> bool:
    return _derives(cls, "pydantic.main", "BaseModel")


def is_protobuf(cls: Any) -> bool:
    return _derives(cls, "google.protobuf.message", "Message")


def _round_trip(cls: type, show: Convert, read: Convert) -> Convert:
    def write(value: Any) -> Any:
        if type(value) is not cls:
            raise expected(cls.__name__, value)
        plain = show(value)
        again = read(plain)
        if again != value:
            names = getattr(cls, "model_fields", ())
            changed = (f".{name}" for name in names if getattr(again, name) != getattr(value, name))
            raise Mismatch(f"this {cls.__name__} would not come back equal", next(changed, ""))
        return plain

    return write


def _runs_code(schema: Any) -> bool:
    """Whether a pydantic core schema holds a validator, an initializer or a varying default."""
    if type(schema) is dict:
        if schema.get("post_init") or schema.get("custom_init"):
            return True
        is_node = type(schema.get("type")) is str
        idle = ("cls", "default", "generic_origin", "metadata", "serialization", "config")
        schema = [each for key, each in schema.items() if not (is_node and key in idle)]
    if type(schema) in (list, tuple):
        return any(map(_runs_code, schema))
    return callable(schema) and schema not in CONSTANT


def pydantic_model(cls: Any, *, exact: bool, watch: Watch | None) -> Form:
    from pydantic import RootModel, ValidationError

    keys = [each.serialization_alias or name for name, each in cls.model_fields.items()]
    is_root = issubclass(cls, RootModel)
    is_open = is_root or cls.model_config.get("extra") == "allow"
    options: dict[str, Any] = {"strict": True}
    # Before 2.12, pydantic cannot be asked to refuse the unknown fields of nested models.
    if exact and not is_open and "extra" in inspect.signature(cls.model_validate_json).parameters:
        options["extra"] = "forbid"

    validate, schema = cls.model_validate_json, cls.__pydantic_core_schema__
    # A model whose building was put off has no schema to read yet.
    if watch and (type(schema) is not dict or _runs_code(schema)):
        validate = watch(validate, f"the validators and defaults of {cls.__name__}")

    def show(value: Any) -> Any:
        return parse(value.model_dump_json(by_alias=True, round_trip=True, warnings=False).encode())

    def read(plain: Any) -> Any:
        if exact and not is_open and type(plain) is dict:
            refuse_unknown(plain, [*keys, *cls.model_fields])
        try:
            return validate(dump(plain), **options)
        except ValidationError as error:
            first = error.errors()[0]
            path = "".join(f"[{at}]" if type(at) is int else f".{at}" for at in first["loc"])
            raise Mismatch(first["msg"], path) from None

    write = _round_trip(cls, show, read)
    return Form(write, read, KINDS if is_root else {dict}, {cls}, fields=None if is_open else keys)


def protobuf_message(cls: Any, *, exact: bool) -> Form:
    from google.protobuf import json_format

    def show(value: Any) -> Any:
        # A map field's order differs from one process to the next.
        return parse(json_format.MessageToJson(value, indent=None, sort_keys=True).encode())

    def read(plain: Any) -> Any:
        if not is_special and type(plain) is not dict:
            raise expected(f"an object for {cls.__name__}", plain)
        return json_format.ParseDict(plain, cls(), ignore_unknown_fields=not exact)

    # Timestamp, Struct and their kin are not written as objects of their fields.
    is_special = cls.DESCRIPTOR.full_name.startswith("google.protobuf.")
    keys = None if is_special else [each.json_name for each in cls.DESCRIPTOR.fields]
    write = _round_trip(cls, show, read)
    return Form(write, read, KINDS if is_special else {dict}, {cls}, fields=keys)
