"""`yieldwork prune`: delete the stored values that no retained run refers to."""

import functools
import re
from collections.abc import Sequence
from datetime import timedelta

import attrs
import msgspec
from rich.filesize import decimal

from ..dsl import UsageError
from ..interpreters.client import Pruned
from .connection import Connection
from .outcomes import Misuse, Status
from .runs import listed
from .terminal import confirm, output, output_json, say

_UNITS = {"s": "seconds", "m": "minutes", "h": "hours", "d": "days"}


async def prune(
    connection: Connection,
    *,
    older_than: str,
    also: Sequence[str],
    forget: Sequence[str],
    yes: bool,
    dry_run: bool,
    json: bool,
) -> Status:
    """Show what would go, ask, and delete it. `also` has the profiles of other servers."""
    if not (age := re.fullmatch("([0-9]{1,5})([smhd])", older_than)):
        raise Misuse(f"--older-than takes a time such as 30m, 12h or 7d, not {older_than!r}")
    if not connection.has_storage:
        raise Misuse("give the folder or URL of the stored values with --storage")
    client = await connection.open()
    others = [await connection.other(each).open() for each in also]
    sweep = functools.partial(
        client.prune_storage,
        older_than=timedelta(**{_UNITS[age[2]]: int(age[1])}),
        also=others,
        forget=forget,
    )
    try:
        found = await sweep(dry_run=True)
    except UsageError as error:
        text = str(error).replace("a client for each in also=", "a profile for each with --also")
        raise Misuse(text.replace("in forget=", "with --forget")) from None
    if (found.deleted or found.bytes or forget) and not dry_run:
        say(f"would delete {_summary(found)}")
        if not (yes or confirm("Delete them for good?")):
            say("nothing was deleted")
            return Status.FAILED
        found = await sweep()
    if json:
        output_json(msgspec.json.encode(attrs.asdict(found) | {"dry_run": dry_run}))
    else:
        output(f"{'would delete' if dry_run else 'deleted'} {_summary(found)}")
    return Status.OK


def _summary(found: Pruned) -> str:
    total = len(found.deleted) + found.kept
    return (
        f"{len(found.deleted):,} of {total:,} stored values ({decimal(found.bytes)}); "
        f"namespaces searched: {listed(found.namespaces)}"
    )
