"""For each command, a program that uses it `count` times, side by side where it can."""

from typing import Any

from yieldwork import dsl
from yieldwork.dsl import Activity, All, Call, Channel, Program, Race, Signal, Sleep, workflow

notes = Channel("notes", int)
never = Channel("never", None)
level = dsl.State("level", int)
square = dsl.Query("square", int, int)
add = dsl.Update("add", int, int)
tokens = dsl.Stream("tokens", int)
echoing = dsl.Operation("bench", "echo", int, int)
ENDPOINT = "bench"
DAY = 86_400


async def echo(number: int) -> int:
    return number


async def store(number: int) -> dsl.Ref[str]:
    return dsl.Ref.of(f"{number} " * 10_000)


async def load(text: dsl.Ref[str]) -> int:
    return len(await text.load_async())


@workflow
def leaf(number: int) -> Program[int]:
    yield Sleep(0)
    return number


@workflow(updates=[add])
def entity() -> Program[None]:
    yield dsl.Publish(level, 1)
    yield dsl.Serve(add, lambda number: number + 1)


def _each(make: Any) -> Any:
    def program(count: int) -> Program[None]:
        for number in range(count):
            yield make(number)

    return program


def _together(make: Any, **options: Any) -> Any:
    def program(count: int) -> Program[None]:
        yield All(*map(make, range(count)), **options)

    return program


def _on_entity(make: Any) -> Any:
    def program(count: int) -> Program[None]:
        run = yield from dsl.Start(entity, update=(add, 0))
        yield All(*[make(run, number) for number in range(count)], limit=5)
        yield dsl.Terminate(run)

    return program


def _undone(count: int) -> Program[None]:
    def failing() -> Program[None]:
        for number in range(count):
            yield dsl.Compensate(undo=Activity(echo, number))
        raise dsl.Failure

    try:
        yield Call(failing)
    except dsl.Failure:
        return


def _committed(count: int) -> Program[None]:
    for number in range(count):
        yield dsl.Compensate(undo=Activity(echo, number))
        yield dsl.Commit()


def _nested(count: int) -> Program[None]:
    yield dsl.Compensate(undo=Sleep(0))
    if count:
        yield Call(_nested, count - 1)


def _raced(count: int) -> Program[None]:
    yield Race(*[Signal(never) for _ in range(count)], Sleep(0))


def _tasks(count: int) -> Program[None]:
    tasks = []
    for _ in range(count):
        tasks.append((yield from dsl.Spawn(Signal(never))))
    for task in tasks:
        yield dsl.Cancel(task)
        try:
            yield dsl.Join(task)
        except dsl.TaskCancelled:
            continue


def _locked(count: int) -> Program[None]:
    lock = dsl.Lock()
    yield All(*[dsl.Locked(lock, Sleep(0)) for _ in range(count)])


def _turns(count: int) -> Program[None]:
    turn = 0

    def wait(number: int) -> Program[None]:
        nonlocal turn
        yield dsl.Until(lambda: turn == number)
        turn += 1

    yield All(*[Call(wait, number) for number in range(count)])


def _turns_newest_first(count: int) -> Program[None]:
    turn = count - 1

    def wait(number: int) -> Program[None]:
        nonlocal turn
        yield dsl.Until(lambda: turn == number)
        turn -= 1

    yield All(*[Call(wait, number) for number in range(count)])


def _watching_history(count: int) -> Program[None]:
    steps = Call(_each(lambda _: Race(dsl.HistoryFull(), Sleep(0))), count)
    yield Race(*[dsl.HistoryFull() for _ in range(count)], steps)


def _steps(count: int) -> Program[None]:
    for number in range(count):
        yield Activity(echo, number)


def _referred(count: int) -> Program[None]:
    for number in range(count):
        yield Activity(load, (yield from Activity(store, number)))


def _once(make: Any) -> Any:
    def program(count: int) -> Program[None]:
        yield make(count)

    return program


def _messages(count: int) -> Program[None]:
    own = yield from dsl.Info()
    for number in range(2 * count):
        yield dsl.Send(notes, number, to=own)
    yield All(*[Signal(notes) for _ in range(count)])
    yield dsl.Poll(notes)


def _started(count: int) -> Program[None]:
    runs = yield from All(*[dsl.Start(leaf, number) for number in range(count)])
    yield All(*map(dsl.Join, runs))


def _continued(count: int) -> Program[None]:
    if count:
        yield dsl.ContinueAsNew("ContinueAsNew", count - 1)


#: Those that stay inside the kernel, and those that go to the server each time.
INSIDE = {
    "Call": _nested,
    "Race": _raced,
    "Shield": _each(lambda _: dsl.Shield(Sleep(0))),
    "Commit": _committed,
    "Spawn, Cancel, Join": _tasks,
    "Locked": _locked,
    "Until": _turns,
    "HistoryFull": _watching_history,
    "Emit": _each(lambda number: dsl.Emit(tokens, number)),
    "Attempt": _each(lambda _: dsl.Attempt(Sleep(0))),
    "Observe": _each(lambda number: dsl.Observe(abs, number)),
    "Patched": _each(lambda _: dsl.Patched("change")),
    "Signal, Poll": _messages,
    "Publish": _each(lambda number: dsl.Publish(level, number)),
    "Expose": _each(lambda _: dsl.Expose(square, lambda number: number**2)),
    "Now": _each(lambda _: dsl.Now()),
    "Random": _each(lambda _: dsl.Random()),
    "NewId": _each(lambda _: dsl.NewId()),
    "Info": _each(lambda _: dsl.Info()),
    "Log": _each(lambda number: dsl.Log("%d", number, level=10)),
    "Version": _each(lambda _: dsl.Version("site", "v1", "v2")),
}
OUTSIDE = {
    "Activity": _steps,
    "Inline, of many steps": _once(lambda count: dsl.Inline(_steps, count)),
    "Inline, many of them": _each(lambda _: dsl.Inline(_steps, 2)),
    "Map": _once(lambda count: dsl.Map(echo, range(10 * count))),
    "Map, of workflows": _once(lambda count: dsl.Map(leaf, range(count))),
    "Ref": _referred,
    "All": _together(lambda number: Activity(echo, number)),
    "All(batch=)": _together(lambda number: Activity(echo, number), batch=5),
    "Sleep": _together(lambda _: Sleep(0.01)),
    "Timeout": _together(lambda number: dsl.Timeout(Activity(echo, number), DAY)),
    "Compensate": _undone,
    "Upsert": _each(lambda number: dsl.Upsert(memo={"count": number})),
    "Child": _together(lambda number: dsl.Child(leaf, number)),
    "Start": _started,
    "Send": _on_entity(lambda run, number: dsl.Send(notes, number, to=run)),
    "Ask, Serve, Receive, Reply": _on_entity(lambda run, number: dsl.Ask(add, number, to=run)),
    "Read": _on_entity(lambda run, _: dsl.Read(level, of=run)),
    "Status": _on_entity(lambda run, _: dsl.Status(run)),
    "Terminate": _together(lambda number: dsl.Terminate(f"nobody-{number}")),
    "Nexus": _together(lambda number: dsl.Nexus(echoing, number, endpoint=ENDPOINT), limit=10),
    "ContinueAsNew": _continued,
}
PROGRAMS = INSIDE | OUTSIDE


@workflow
def exercise(name: str, count: int) -> Program[None]:
    yield from PROGRAMS[name](count)


@workflow(inline=True)
def exercise_inline(name: str, count: int) -> Program[None]:
    yield from PROGRAMS[name](count)


@workflow
def wake_newest_first(count: int) -> Program[None]:
    yield from _turns_newest_first(count)


WORKFLOWS = [exercise, exercise_inline, wake_newest_first, leaf, entity]
ACTIVITIES = [echo, store, load]
