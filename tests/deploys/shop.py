"""Workflows as they might be deployed over time. The generations of one share its name."""

import attrs

from yieldwork.dsl import (
    Activity,
    All,
    Call,
    Channel,
    Compensate,
    Program,
    Signal,
    Sleep,
    Version,
    activity,
    workflow,
)

go = Channel("go", None)
order = workflow(name="order")
DONE = []


async def reserve(item: str) -> str:
    return item


async def release(item: str) -> None:
    DONE.append(f"release {item}")


async def screen(item: str) -> None:
    return None


async def ship(item: str, to: str) -> None:
    return None


@order
def v1() -> Program[str]:
    yield Activity(reserve, "pen")
    yield Activity(reserve, "ink")
    yield Signal(go)
    yield Activity(ship, "pen", "home")
    return "v1"


@order
def sleeps_first() -> Program[str]:
    yield Sleep(0.01)  # sleeps_first
    return (yield from v1())


@order
def sleeps_first_guarded() -> Program[str]:
    if (yield from Version("pause", "v1", "v2")) == "v2":
        yield Sleep(0.01)
    return (yield from v1())


@order
def unguarded() -> Program[str]:
    yield Activity(reserve, "pen")
    yield Activity(reserve, "ink")
    yield Activity(screen, "pen")  # unguarded
    yield Signal(go)
    yield Activity(ship, "pen", "home")
    return "v2"


def versioned(*names: str) -> Program[str]:
    yield Activity(reserve, "pen")
    yield Activity(reserve, "ink")
    followed = yield from Version("screening", *names)  # version
    if followed == "v3":
        yield Sleep(0.01)
    if followed != "v1":
        yield Activity(screen, "pen")  # screened
    yield Signal(go)
    yield Activity(ship, "pen", "home")
    assert (yield from Version("screening", *names)) == followed
    return followed


@order
def v2() -> Program[str]:
    return (yield from versioned("v1", "v2"))


@order
def v3() -> Program[str]:
    return (yield from versioned("v1", "v2", "v3"))


@order
def v1_retired() -> Program[str]:
    return (yield from versioned("v2", "v3"))


@order
def only_v2() -> Program[str]:
    return (yield from versioned("v2"))


@order
def only_v3() -> Program[str]:
    return (yield from versioned("v3"))


@order
def swapped() -> Program[str]:
    yield Activity(reserve, "ink")  # swapped first
    yield Activity(reserve, "pen")  # swapped second
    yield Signal(go)
    yield Activity(ship, "pen", "home")
    return "v1"


@order
def shortened() -> Program[str]:
    yield Activity(reserve, "pen")
    yield Signal(go)  # shortened
    return "v1"


@order
def ships_early() -> Program[str]:
    yield Activity(reserve, "pen")
    yield Activity(reserve, "ink")
    yield Activity(ship, "pen", "home")  # ships_early
    yield Signal(go)
    return "v1"


@order
def buggy() -> Program[str]:
    yield Activity(reserve, "pen")
    return {"pen": "blue"}["ink"]  # buggy


def echo(number: int) -> Program[None]:
    for _ in range(2):
        yield Activity(reserve, str(number))


@workflow
def echoes() -> Program[None]:
    yield All(*(Call(echo, number) for number in range(50)))
    yield Signal(go)


@attrs.frozen
class Quote:
    price: int
    note: str


@attrs.frozen
class WithDefault:
    price: int
    note: str
    currency: str = "EUR"


@attrs.frozen
class WithoutNote:
    price: int


@attrs.frozen
class WithRequired:
    price: int
    note: str
    currency: str


def quoting(kind):
    """The workflow and its activities, in a deploy in which `kind` is the class of a quote."""

    @activity(name="get_quote")
    async def get_quote() -> kind:
        return kind(5, "cheap")

    @activity(name="accept")
    async def accept(quote: kind) -> None:
        return None

    @workflow(name="quoted")
    def quoted() -> Program[int]:
        yield Compensate(undo=Activity(release, "quote"))
        quote = yield from Activity(get_quote)  # get_quote
        yield Activity(accept, quote)
        yield Signal(go)
        return quote.price

    return quoted, [get_quote, accept]


ACTIVITIES = [reserve, release, screen, ship]
