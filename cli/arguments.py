"""A workflow's arguments, as a person types them."""

from __future__ import annotations

import json
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ..codecs import Codec
from ..dsl import CodecError
from ..dsl.signatures import Signature
from .outcomes import Misuse


def decode(words: Sequence[str], signature: Signature, codec: Codec) -> list[Any]:
    """The values of JSON documents, each inline, in `@file` or, for `@-`, on standard input."""
    parameters = signature.takes(len(words))
    if parameters is None:
        raise Misuse(signature.arity_error(len(words)))
    values = []
    for word, (name, kind) in zip(words, parameters, strict=True):
        subject = f"argument {name}" + f" ({word})" * word.startswith("@")
        try:
            text = _text(word)
            if not text.strip():
                raise Misuse(f"{subject} is empty")
            json.loads(text, parse_int=str)  # Unlike the codec, it gives the line and column.
            values.append(codec.decode(text.encode(), kind, exact=True))
        except OSError as error:
            raise Misuse(f"{subject} cannot be read: {error.strerror}") from None
        except UnicodeError:
            raise Misuse(f"{subject} is not UTF-8 text; save it as UTF-8") from None
        except json.JSONDecodeError as error:
            raise Misuse(f"{subject} is not JSON: {error}{_advice(word)}") from None
        except RecursionError:
            raise Misuse(f"{subject} is nested too deeply") from None
        except CodecError as error:
            raise Misuse(f"{subject}: {error}") from None
    return values


def _text(word: str) -> str:
    if not word.startswith("@"):
        return word
    return (sys.stdin.buffer.read() if word == "@-" else Path(word[1:]).read_bytes()).decode(
        "utf-8-sig"
    )


def _advice(word: str) -> str:
    if word.startswith(("@", "{", "[", '"')):
        return ""
    if word.endswith(".json"):
        return f"; to read the file, write @{word}"
    return f"; for a string, write '{json.dumps(word[:40], ensure_ascii=False)}'"
