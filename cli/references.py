"""The objects that `--codec`, `--options` and `--activities` name."""

import contextlib
import inspect
from collections.abc import Mapping, Sequence
from typing import Any

from ..codecs import Codec
from ..interpreters.determinism import is_declared_activity
from . import loading
from .outcomes import Misuse


def codec(reference: str | None) -> Codec:
    """The user's codec, or the standard one."""
    found: Codec = _load(reference, "--codec", Codec) if reference else Codec()
    return found


def options(reference: str | None) -> dict[str, Any]:
    """The user's keywords for the client and the worker."""
    return dict(_load(reference, "--options", Mapping)) if reference else {}


def _load(reference: str, option: str, kind: type) -> Any:
    found = loading.member(reference, f"{option} shop:{option.lstrip('-')}")
    if callable(found):
        with loading.as_misuse(f"call {reference}"):
            found = found()
    if not isinstance(found, kind):
        raise Misuse(f"{option} needs a {kind.__name__}, and {reference} is {type(found).__name__}")
    return found


async def activities(references: Sequence[str], stack: contextlib.AsyncExitStack) -> list[object]:
    """The objects and functions supplied. What a factory opens stays open as long as `stack`."""
    supplied: list[object] = []
    for reference in references:
        found = loading.member(reference, "--activities shop:Gateway")
        if inspect.isclass(found) or (
            inspect.isfunction(found) and not is_declared_activity(found)
        ):
            with loading.as_misuse(f"call {reference}"):
                found = await _enter(found(), stack)
        supplied += found if isinstance(found, list | tuple) else [found]
    return supplied


async def _enter(made: Any, stack: contextlib.AsyncExitStack) -> Any:
    if isinstance(made, contextlib.AbstractAsyncContextManager):
        return await stack.enter_async_context(made) or made
    if isinstance(made, contextlib.AbstractContextManager):
        return stack.enter_context(made) or made
    return await made if inspect.isawaitable(made) else made
