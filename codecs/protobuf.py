"""The form of a protobuf message, which is protobuf's own JSON mapping."""

import warnings
from typing import Any

lazy from google.protobuf import json_format

from .errors import Mismatch, expected
from .forms import KINDS, Form, FormSource
from .text import parse


def allow_standard_base64() -> None:
    """Silence Python's warning as protobuf reads a `+` or a `/` in bytes, which it reads right.

    Call it before each read, since pytest and `catch_warnings` put the filters back.
    """
    text, module = "invalid character .* in URL-safe Base64", "google.protobuf.json_format"
    warnings.filterwarnings("ignore", text, FutureWarning, module)


def message(cls: Any, converter: FormSource) -> Form:
    # Timestamp, Struct and their kin are not written as objects of their fields.
    is_special = cls.DESCRIPTOR.full_name.startswith("google.protobuf.")

    def write(value: Any) -> Any:
        if type(value) is not cls:
            raise expected(cls.__name__, value)
        # A map field's order differs from one process to the next.
        plain = parse(json_format.MessageToJson(value, indent=None, sort_keys=True).encode())
        if read(plain) != value:  # The mapping drops unknown fields.
            raise Mismatch(f"this {cls.__name__} would not come back equal")
        return plain

    def read(plain: Any, _: Any = None) -> Any:
        if not is_special and type(plain) is not dict:
            raise expected(f"an object for {cls.__name__}", plain)
        allow_standard_base64()
        return json_format.ParseDict(plain, cls(), ignore_unknown_fields=not converter.exact)

    keys = None if is_special else [each.json_name for each in cls.DESCRIPTOR.fields]
    return Form(write, read, KINDS if is_special else {dict}, {cls}, fields=keys)
