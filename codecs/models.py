"""The form of a pydantic model: pydantic's JSON, with notes of what that would lose."""

import copy
from typing import Any

lazy from pydantic import RootModel, ValidationError

from ..dsl.annotations import Unresolved
from . import model_notes
from .classes import CONSTANT
from .errors import Mismatch, expected, refuse_unknown
from .forms import KINDS, Form, FormSource
from .subclasses import equal, is_same_record
from .text import dump, parse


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


def pydantic_model(cls: Any, converter: FormSource) -> Form:
    """pydantic does not promise that a value comes back, so each is read back as it is written."""
    try:  # A model that names a class defined after it is not built yet.
        cls.model_rebuild(_parent_namespace_depth=0)
    except NameError as error:
        raise Unresolved(error.name, NameError(getattr(error, "message", error))) from error
    keys = list(model_notes.keys_of(cls).values())
    is_root = issubclass(cls, RootModel)
    is_open = is_root or cls.model_config.get("extra") == "allow"
    closed = converter.exact and not is_open
    options: dict[str, Any] = {"strict": True}
    if closed:
        options["extra"] = "forbid"

    validate = cls.model_validate_json
    if converter.watch and _runs_code(cls.__pydantic_core_schema__):
        validate = converter.watch(validate, f"the validators and defaults of {cls.__name__}")

    def write(value: Any) -> Any:
        if type(value) is not cls:
            if not is_same_record(value, cls, cls.model_fields):
                raise expected(cls.__name__, value)
            object.__setattr__(value := copy.copy(value), "__class__", cls)
        text = value.model_dump_json(by_alias=True, round_trip=True, warnings=False).encode()
        if converter.for_comparison:
            return model_notes.annotated(value, parse(text), notes=False, omit=False)
        # A union's member or a validator may depend on a field that would be left out.
        for omit in (True, False):
            plain = model_notes.annotated(value, parse(text), notes=True, omit=omit)
            try:
                if equal(again := read(plain), value):
                    return plain
            except Mismatch:
                if not omit:
                    raise
        changed = (n for n in cls.model_fields if not equal(getattr(again, n), getattr(value, n)))
        path = next((f".{name}" for name in changed), "")
        raise Mismatch(f"this {cls.__name__} would not come back equal", path)

    def read(plain: Any, _: Any = None) -> Any:
        if closed and type(plain) is dict:
            given = (key for key in plain if key not in model_notes.NOTES)
            refuse_unknown(given, list(dict.fromkeys([*keys, *cls.model_fields])))
        text = dump(plain)
        noted = any(note.encode() in text for note in model_notes.NOTES)
        try:
            value = validate(dump(model_notes.stripped(plain)) if noted else text, **options)
        except ValidationError as error:
            first = error.errors()[0]
            path = "".join(f"[{at}]" if type(at) is int else f".{at}" for at in first["loc"])
            raise Mismatch(first["msg"], path) from None
        if noted:
            model_notes.restore(value, plain)
        return value

    return Form(write, read, KINDS if is_root else {dict}, {cls}, fields=None if is_open else keys)
