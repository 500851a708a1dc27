"""Getting a coordinator's next items."""

import hashlib
import itertools

import msgspec
from msgspec import Raw

from ...codecs.raw import RawJson, raw_json
from ...dsl import Inline, LimitExceeded, Program
from ...dsl.maps import CursorRepeated
from ..protocol.journal import SEGMENT_BYTES
from . import calls, records
from .forms import Callee, Source, size_of

_RANGE_PAGE = 20_000
# How many of the latest cursors are remembered. So is each 2**n-th, which finds any longer cycle.
_REMEMBERED = 1_000
_SHOWN = 200
# Pages that are quick and small are fetched inline, for up to so long or so many bytes at a time.
# That leaves room in one segment for the entry that begins it.
_LISTING_SECONDS, _LISTING_BYTES = 0.5, SEGMENT_BYTES * 7 // 8
# About what a page takes in a journal beside its items and its cursor.
_ENTRY_BYTES = 100


class _Page(msgspec.Struct, array_like=True):
    items: list[Raw]
    cursor: Raw


def next_items(source: Source, wanted: int) -> Program[list[Raw]]:
    """About so many more items. There may be none although the source has more."""
    if source.fetch:
        return (yield from _fetch(source, source.fetch, wanted))
    if source.span:
        span = range(*source.span)
        rest = span[_RANGE_PAGE:]
        source.span = (rest.start, rest.stop, rest.step) if rest else None
        return msgspec.json.decode(msgspec.json.encode([*span[:_RANGE_PAGE]]), type=list[Raw])
    page = yield from records.read(source.records_of, source.records - 1)
    source.records -= 1
    return page


class _Listing(msgspec.Struct):
    """Which pages to fetch: from the cursor of page `number`, until there are `wanted` items."""

    fetch: Callee
    cursor: str
    number: int
    wanted: int


def _fetch(source: Source, fetch: Callee, wanted: int) -> Program[list[Raw]]:
    listing = _Listing(fetch, source.cursor, source.pages + 1, wanted)
    began = yield from calls.now()
    if source.quick:
        data = yield from Inline(fetch_pages, calls.encoded(listing, f"page {listing.number}"))
        pages = msgspec.json.decode(data, type=list[_Page])
    else:
        pages = [(yield from _fetch_page(listing))]
    seconds = ((yield from calls.now()) - began) / len(pages)
    source.quick = 2 * seconds < _LISTING_SECONDS and size_of(pages[-1].items) < _LISTING_BYTES
    for page in pages:
        source.cursor, source.pages = bytes(page.cursor).decode(), source.pages + 1
        if source.cursor == "null":
            source.fetch, source.seen = None, []
        else:
            _remember(source, fetch.name)
    return [*itertools.chain.from_iterable([page.items for page in pages])]


def fetch_pages(data: RawJson) -> Program[RawJson]:
    """Fetch pages one after another. Inline, each costs a checkpoint and no workflow task.

    Histories hold its module and its name, so it must not be moved or renamed.
    """
    listing, pages, size = msgspec.json.decode(data, type=_Listing), [], 0
    until, seen = (yield from calls.now()) + _LISTING_SECONDS, {"null"}
    while listing.wanted > 0 and size < _LISTING_BYTES and (yield from calls.now()) < until:
        seen.add(listing.cursor)
        pages.append(page := (yield from _fetch_page(listing)))
        listing.cursor, listing.number = bytes(page.cursor).decode(), listing.number + 1
        listing.wanted -= len(page.items)
        size += size_of(page.items) + len(page.cursor) + _ENTRY_BYTES
        if listing.cursor in seen:  # It is the last page, or the caller is to refuse the cursor.
            break
    return calls.encoded(pages, calls.plural(len(pages), "page"))


def _fetch_page(listing: _Listing) -> Program[_Page]:
    fetch, cursor = listing.fetch, listing.cursor
    try:
        data = yield from calls.call_helper(
            fetch, raw_json(cursor.encode(), f"cursor {cursor[:_SHOWN]}")
        )
    except LimitExceeded as error:
        if not error.message.startswith(f"the result of {fetch.name}:"):
            raise
        raise LimitExceeded(
            f"page {listing.number:,} of {fetch.name} is too large; return fewer items in each "
            f"page, or ids in place of whole values ({error.message.partition(';')[0]})"
        ) from None
    return msgspec.json.decode(data, type=_Page)


def _remember(source: Source, name: str) -> None:
    digest = hashlib.sha256(source.cursor.encode()).hexdigest()[:16]
    if digest in source.seen:
        raise CursorRepeated(name, source.cursor[:_SHOWN])
    source.seen.append(digest)
    leaving = source.pages - _REMEMBERED
    if leaving > 0 and leaving.bit_count() > 1:
        del source.seen[-_REMEMBERED - 1]
