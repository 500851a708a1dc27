"""Two releases of one workflow. The new one adds a currency, and an argument to the undo."""

import enum
import types

import attrs
from temporalio import activity as sdk

from tests.chaos.saga import Refused
from yieldwork.dsl import (
    Activity,
    Channel,
    Compensate,
    ContinueAsNew,
    Program,
    Publish,
    Retry,
    Serve,
    Signal,
    Spawn,
    State,
    Update,
    activity,
    workflow,
)

OldCurrency = enum.StrEnum("OldCurrency", ["eur"])
NewCurrency = enum.StrEnum("NewCurrency", ["eur", "nzd"])
_OPTIONS = {"timeout": 4, "retry": Retry(attempts=None, first=0.1, cap=1)}
#: The last line that a run has taken.
in_hand = State("in_hand", str)


@attrs.define
class Books:
    """The activities that both releases have."""

    ledger: object

    def book(self, account: int, entry: str) -> None:
        self.ledger.write(account, entry, "done", sdk.info().activity_id)

    def _reverse(self, account, entry):
        self.ledger.write(account, entry, "undone", sdk.info().activity_id)


class OldBooks(Books):
    @activity(name="reverse")
    def reverse(self, account: int, entry: str) -> None:
        self._reverse(account, entry)


class NewBooks(Books):
    @activity(name="reverse")
    def reverse(self, account: int, entry: str, reason: str = "unknown") -> None:
        self._reverse(account, entry)


def _release(Currency, books, *undo_args):
    @attrs.frozen
    class Line:
        name: str
        currency: Currency

    lines, tip = Channel("lines", Line), Update("tip", Currency, None)

    def booked(number, name, currency):
        entry = f"{name} {currency}"
        undo = Activity.method(books.reverse, number, entry, *undo_args, **_OPTIONS)
        return Compensate(Activity.method(Books.book, number, entry, **_OPTIONS), undo=undo)

    @workflow(name="account", id=lambda number, *_: f"account-{number}", updates=[tip])
    def account(number: int, currency: Currency, opened: bool) -> Program[None]:
        if not opened:  # The undo goes on as data, with the arguments that this release gave it.
            yield booked(number, "open", currency)
            yield ContinueAsNew(number, currency, True, undos="carry")
        yield Publish(in_hand, f"open {currency}")
        yield Spawn(
            Serve(tip, lambda of: Activity.method(Books.book, number, f"tip {of}", **_OPTIONS))
        )
        while (line := (yield from Signal(lines))).name != "close":
            if line.name == "refuse":
                raise Refused(line.name)
            yield Publish(in_hand, f"{line.name} {line.currency}")
            yield booked(number, line.name, line.currency)

    return types.SimpleNamespace(
        account=account, books=books, Currency=Currency, Line=Line, lines=lines, tip=tip
    )


RELEASES = {
    "old": _release(OldCurrency, OldBooks),
    "new": _release(NewCurrency, NewBooks, "the account was not settled"),
}
