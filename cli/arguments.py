"""Arguments and other values, as a person types or saves them."""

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
    return [
        Document(word, f"argument {name}").value(kind, codec)
        for word, (name, kind) in zip(words, parameters, strict=True)
    ]


class Document:
    """One such document. It is read once, though it may be checked against several types."""

    def __init__(self, word: str, subject: str) -> None:
        self._word, self._subject = word, subject + f" ({word})" * word.startswith("@")
        self._text = read(word, self._subject)
        if not self._text.strip():
            raise Misuse(f"{self._subject} is empty")

    def value(self, kind: Any, codec: Codec) -> Any:
        """Its value, if that is a `kind`."""
        word, subject, text = self._word, self._subject, self._text
        try:
            json.loads(text, parse_int=str)  # Unlike the codec, it gives the line and column.
            return codec.decode(text.encode(), kind, exact=True)
        except json.JSONDecodeError as error:
            raise Misuse(f"{subject} is not JSON: {error}{_advice(word)}") from None
        except RecursionError:
            raise Misuse(f"{subject} is nested too deeply") from None
        except CodecError as error:
            raise Misuse(f"{subject}: {error}") from None


def message(document: Document | None, kind: Any, codec: Codec, subject: str) -> Any:
    """The value for `subject`, which may be left out only if its type is `None`."""
    if document is not None:
        return document.value(kind, codec)
    if kind not in (None, type(None)):
        spelled = kind.__name__ if isinstance(kind, type) else kind
        raise Misuse(f"{subject} needs a value of type {spelled}, as JSON")
    return None


def document(word: str | None, name: str) -> Document | None:
    """The value that was typed for the message or the step of this name, if any was."""
    return None if word is None else Document(word, f"the value for {name}")


def read(word: str, subject: str) -> str:
    """The word itself, or the text of `@file` or `@-`."""
    try:
        if not word.startswith("@"):
            return word.encode().decode()
        data = sys.stdin.buffer.read() if word == "@-" else Path(word[1:]).read_bytes()
        return data.decode("utf-8-sig")
    except OSError as error:
        raise Misuse(f"{subject} cannot be read: {error.strerror}") from None
    except UnicodeError:
        raise Misuse(f"{subject} is not UTF-8 text; save it as UTF-8") from None


def _advice(word: str) -> str:
    if word.startswith(("@", "{", "[", '"')):
        return ""
    if word.endswith(".json"):
        return f"; to read the file, write @{word}"
    return f"; for a string, write '{json.dumps(word[:40], ensure_ascii=False)}'"
