"""Getting a coordinator's next items."""

import hashlib

import msgspec
from msgspec import Raw

from ...codecs.raw import raw_json
from ...dsl import LimitExceeded, Program
from ...dsl.maps import CursorRepeated
from . import calls, records
from .forms import Callee, Source

_RANGE_PAGE = 20_000
# How many of the latest cursors are remembered. So is each 2**n-th, which finds any longer cycle.
_REMEMBERED = 1_000
_SHOWN = 200


def next_page(source: Source) -> Program[list[Raw]]:
    """The next items, which may be none although the source has more."""
    if source.fetch:
        return (yield from _fetch(source, source.fetch))
    if source.span:
        span = range(*source.span)
        rest = span[_RANGE_PAGE:]
        source.span = (rest.start, rest.stop, rest.step) if rest else None
        return msgspec.json.decode(msgspec.json.encode([*span[:_RANGE_PAGE]]), type=list[Raw])
    page = yield from records.read(source.records_of, source.records - 1)
    source.records -= 1
    return page


def _fetch(source: Source, fetch: Callee) -> Program[list[Raw]]:
    cursor = raw_json(source.cursor.encode(), f"cursor {source.cursor[:_SHOWN]}")
    try:
        data = yield from calls.call_helper(fetch, cursor)
    except LimitExceeded as error:
        if not error.message.startswith(f"the result of {fetch.name}:"):
            raise
        raise LimitExceeded(
            f"page {source.pages + 1:,} of {fetch.name} is too large; return fewer items in each "
            f"page, or ids in place of whole values ({error.message.partition(';')[0]})"
        ) from None
    page, following = msgspec.json.decode(data, type=tuple[list[Raw], Raw])
    source.cursor, source.pages = bytes(following).decode(), source.pages + 1
    if source.cursor == "null":
        source.fetch, source.seen = None, []
    else:
        _remember(source, fetch.name)
    return page


def _remember(source: Source, name: str) -> None:
    digest = hashlib.sha256(source.cursor.encode()).hexdigest()[:16]
    if digest in source.seen:
        raise CursorRepeated(name, source.cursor[:_SHOWN])
    source.seen.append(digest)
    leaving = source.pages - _REMEMBERED
    if leaving > 0 and leaving.bit_count() > 1:
        del source.seen[-_REMEMBERED - 1]
