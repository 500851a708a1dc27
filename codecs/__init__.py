"""Values to JSON and back: equal and of the same type, or refused with the path of the field.

`converter.py` is the cattrs converter, and picks each type's form: its hooks and the facts about
them. `compiler.py` turns a form into functions between values and bytes.

May import `dsl`. Importing this package loads neither temporalio, pydantic nor protobuf; the
modules that speak of Temporal payloads are imported by name.
"""

from .codec import Codec
lazy from .payloads import data_converter

__all__ = ["Codec", "data_converter"]
