"""Maps that are large, slow or unlucky, on the virtual clock."""

import itertools
import random
from collections import Counter

import pytest

from tests.maps import work
from tests.maps.work import SEEN, Rejected, forget, square, square_async, total
from yieldwork.dsl import (
    Activity,
    ActivityFailed,
    All,
    Attempt,
    Call,
    Channel,
    Compensate,
    ContinueAsNew,
    CursorRepeated,
    Failure,
    LimitExceeded,
    Map,
    MapFailed,
    Pages,
    Program,
    Progress,
    Retry,
    RunCancelled,
    RunTerminated,
    Signal,
    UndoFailed,
    workflow,
)
from yieldwork.interpreters.protocol.limits import Limits
from yieldwork.interpreters.protocol.map_batches import calls_in
from yieldwork.testing import Fake, Simulation, explore
from yieldwork.testing.simulation.map_batches import MapBatchCall

GO = Channel("go", None)


def simulation(**fakes):
    """Every activity is a fake, which costs less for each call than a listed one."""
    given = {getattr(work, name, None) or globals()[name]: fn for name, fn in fakes.items()}
    return Simulation(fakes={fn: fn for fn in work.ACTIVITIES} | given)


def runs_of(sim, name):
    return [run for run in sim._server.runs.values() if run.start.name == name]


def largest_history(sim):
    logs = (log for run in sim._server.runs.values() for log in run.logs)
    return max(turn.history[1] for log in logs for turn in log.turns)


@workflow
def sums(count: int) -> Program[int]:
    return (yield from Map(square_async, range(count), reduce=total)).value


def test_it_continues_as_new_and_histories_do_not_grow_with_the_items(monkeypatch):
    monkeypatch.setattr("yieldwork.interpreters.maps.coordinator._ITEMS_IN_A_RUN", 2_000)
    monkeypatch.setattr("yieldwork.interpreters.maps.sources._RANGE_PAGE", 1_000)
    sizes = []
    for count in (24_000, 144_000):
        sim = simulation(square_async=lambda number: number)
        assert sim.execute(sums, count) == sum(range(count))
        sizes.append(largest_history(sim))
    assert len(runs_of(sim, "yieldwork.map")[0].logs) > 5 and sizes[1] < 1.3 * sizes[0]


def shout(text: str) -> str: ...
def join(texts: list[str]) -> str: ...
def unsay(text: str) -> None: ...


def words(count, padding):
    return (f"{number} ".ljust(padding) for number in range(count))


@workflow
def joins(count: int, padding: int, limit: int) -> Program[tuple[str, list[str]]]:
    retry = Retry(attempts=3)
    report = yield from Map(
        shout, words(count, padding), limit=limit, tolerate=count, reduce=join, retry=retry
    )
    return report.value, [each.item.strip() for each in report.failures]


@pytest.mark.parametrize("seed", range(8))
def test_whatever_fails_the_rest_are_reduced_in_order_and_once(seed):
    chance = random.Random(seed)
    count, padding = chance.choice([(1, 0), (40, 0), (900, 0), (300, 3_000)])
    crashes = [chance.choice([0, 0, 0, 0, 1, 2, 3 * (padding == 0)]) for _ in range(count)]
    left = crashes.copy()

    def flaky(text):
        left[number := int(text)] -= 1
        if left[number] >= 0:
            raise ConnectionError
        return f"{number},"

    sim = simulation(shout=Fake(flaky, takes=chance.choice([0, 0.02, 2])), join="".join)
    value, failed = sim.execute(joins, count, padding, chance.choice([1, 7, 300]))
    assert value == "".join(f"{n}," for n in range(count) if crashes[n] < 3)
    assert failed == [str(n) for n in range(count) if crashes[n] == 3]


def test_an_outage_that_fails_every_other_item_of_many_loses_none():
    tried = set()

    def flaky(number):
        if number % 2 and number not in tried:
            tried.add(number)
            raise ConnectionError
        return number

    assert simulation(square_async=flaky).execute(sums, 8_000) == sum(range(8_000))


@workflow
def reduces(numbers: list[int]) -> Program[int]:
    return (yield from Map(square, numbers, reduce=total)).value


@pytest.mark.parametrize("wrong", [len, lambda values: sum(values) // len(values)])
def test_a_count_or_a_mean_goes_wrong_even_on_a_short_list(wrong):
    assert simulation(total=wrong).execute(reduces, [1, 4, 6]) != wrong([1, 16, 36])


def test_no_items_reduce_to_the_value_of_an_empty_list():
    assert simulation().execute(reduces, []) == 0


@workflow
def paced(count: int, limit: int, rate: float | None, of_async: bool) -> Program[None]:
    options = {"rate": rate} if rate else {}
    yield Map(square_async if of_async else square, range(count), limit=limit, **options)


@pytest.mark.parametrize("of_async", [False, True])
@pytest.mark.parametrize(
    ("count", "limit", "rate", "takes"),
    [(600, 10, None, 2), (3_000, 200, None, 0.2), (500, 100, 20, 0.01), (12, 100, 0.1, 1)],
)
def test_it_keeps_to_its_limit_and_its_rate_and_uses_them(count, limit, rate, takes, of_async):
    step = Fake(lambda number: number, takes=takes)
    sim = simulation(square=step, square_async=step)
    began = sim.now
    sim.execute(paced, count, limit, rate, of_async)
    least = (count - 1) / rate + takes if rate else count * takes / limit
    assert least - 0.01 <= (sim.now - began).total_seconds() <= 1.5 * least


@pytest.mark.parametrize(("count", "limit", "takes"), [(6_000, 50, 0.03), (3_000, 100, 0.3)])
def test_its_last_items_take_few_parts_which_end_together(count, limit, takes):
    sim = simulation(square_async=Fake(square, takes=takes))
    began = sim.now
    sim.execute(paced, count, limit, None, True)
    assert len(runs_of(sim, "yieldwork.map.part")) <= 9
    assert (sim.now - began).total_seconds() <= 1.2 * count * takes / limit


def test_a_part_whose_items_prove_slow_gives_them_back_to_be_shared_out(monkeypatch):
    begin = MapBatchCall.__init__

    def with_slow_last_items(self, served, effect, caller, id, fake):
        first = calls_in(effect.args[0], served.limits)[0].number
        begin(self, served, effect, caller, id, Fake(square, takes=4 if first >= 3_200 else 0.02))

    monkeypatch.setattr(MapBatchCall, "__init__", with_slow_last_items)
    sim = simulation(square_async=lambda number: number)
    began = sim.now
    assert sim.execute(sums_in_eights, 4_000) == sum(range(4_000))
    assert (sim.now - began).total_seconds() <= 1.5 * 800 * 4 / 8


@workflow
def sums_in_eights(count: int) -> Program[int]:
    return (yield from Map(square_async, range(count), limit=8, reduce=total)).value


@workflow
def impatient() -> Program[None]:
    yield Map(square, [1], timeout=10, total_timeout=60)


def test_timeouts_are_each_items_own():
    sim = simulation(square=Fake(square, takes=11))
    began = sim.now
    with pytest.raises(MapFailed, match="Timeout") as raised:
        sim.execute(impatient)
    assert isinstance(raised.value.__cause__, ActivityFailed)
    assert 40 < (sim.now - began).total_seconds() <= 70


def list_words(cursor: int | None) -> tuple[list[str], int | None]:
    page = cursor or 0
    return [f"{page * 100 + n}".ljust(1_000) for n in range(100)], page + 1 if page < 11 else None


@workflow
def waits_then(ending: str) -> Program[None]:
    if ending != "continued":
        yield Map(shout, Pages(list_words), undo=unsay)
    yield Signal(GO)
    if ending == "fail":
        raise Rejected(0)
    if ending == "continue":
        yield ContinueAsNew("continued", undos="commit")


def wordy(**fakes):
    def undo(text):
        SEEN["undone"][int(text)] += 1

    return simulation(**{"shout": str.strip, "list_words": list_words, "unsay": undo} | fakes)


@pytest.mark.parametrize("ending", ["fail", "return", "continue"])
def test_the_items_to_undo_are_kept_in_open_runs_for_as_long_as_they_may_be_needed(ending):
    sim = wordy()
    run = sim.start(waits_then, ending)
    sim.advance(5 * 86_400)
    records = runs_of(sim, "yieldwork.map.record")
    assert len(records) > 2 and {each.state for each in records} == {"running"}
    assert runs_of(sim, "waits_then")[0].history()[1] < 250_000
    run.send(GO)
    sim.advance(86_400 + 60)
    assert {each.state for each in records} == {"completed"}
    assert SEEN["undone"] == Counter(range(1_200) if ending == "fail" else ())


def test_an_undo_that_fails_is_reported_and_the_others_still_run():
    def undo(text):
        SEEN["tried"][int(text)] += 1
        if int(text) == 5:
            raise Rejected(5)

    run = wordy(unsay=undo).start(waits_then, "fail")
    run.send(GO)
    with pytest.raises(UndoFailed, match="unsay failed for 1 item"):
        run.result()
    assert SEEN["tried"] == Counter(range(1_200))


@pytest.mark.parametrize("how", ["terminate", "cancel"])
def test_a_part_that_an_operator_stops_fails_the_map_which_undoes_it(how):
    def step(text):
        SEEN["done"][int(text)] += 1
        return ""

    sim = wordy(shout=Fake(step, takes=1))
    run = sim.start(waits_then, "return")
    sim.advance(2.5)
    getattr(sim.handle(waits_then, runs_of(sim, "yieldwork.map.part")[0].start.id), how)()
    with pytest.raises(RunTerminated if how == "terminate" else RunCancelled):
        run.result()
    assert SEEN["done"] and set(SEEN["done"]) <= set(SEEN["undone"])


@workflow
def long_list() -> Program[None]:
    yield Map(shout, words(1_000, 1_000), undo=unsay)


def test_a_failure_late_in_a_long_list_undoes_the_earlier_chunks_too():
    def step(text):
        if int(text) == 900:
            raise Rejected(900)
        SEEN["done"][int(text)] += 1
        return ""

    with pytest.raises(MapFailed):
        wordy(shout=step).execute(long_list)
    assert SEEN["undone"] == SEEN["done"] and len(SEEN["done"]) > 800


@workflow
def lists() -> Program[int]:
    return (yield from Map(shout, Pages(list_words))).count


@pytest.mark.parametrize("cycle", [1, 3, 40])
def test_a_cursor_that_repeats_is_refused(cycle, monkeypatch):
    monkeypatch.setattr("yieldwork.interpreters.maps.sources._REMEMBERED", 5)
    sim = wordy(list_words=lambda cursor: ([], ((cursor or 0) + 1) % cycle))
    with pytest.raises(CursorRepeated, match="return None after the last page"):
        sim.execute(lists)


def test_a_page_that_is_too_large_says_what_to_do():
    with pytest.raises(LimitExceeded, match="page 1 of list_words is too large; return fewer"):
        wordy(list_words=lambda cursor: (["x" * 1_000] * 3_000, None)).execute(lists)


def test_results_that_are_too_large_are_refused_early_and_say_what_to_do():
    calls = itertools.count()
    with pytest.raises(LimitExceeded, match="too large to return; give Map a reduce="):
        wordy(shout=lambda text: f"{next(calls)}".ljust(20_000)).execute(lists)
    assert next(calls) < 600


@workflow
def side_by_side() -> Program[None]:
    yield Signal(GO)
    yield All(Map(square, range(40), limit=1), Map(square, Pages(work.list_numbers), limit=1))


def test_progress_adds_up_maps_that_overlap_and_learns_the_total():
    sim = simulation(square=Fake(square, takes=1))
    run = sim.start(side_by_side)
    assert run.progress() == Progress(0, 0, None)
    run.send(GO)
    sim.advance(10.5)
    assert run.progress() == Progress(20, 0, None)
    sim.advance(230)
    assert run.progress() == Progress(280, 0, 290)


@workflow
def books() -> Program[None]:
    yield Map(square, [1, 2, 3], undo=forget, retry=Retry(attempts=2))
    yield Activity(total, [])


@workflow
def books_carelessly() -> Program[None]:
    yield Map(square, [1, 2, 3], retry=Retry(attempts=2))


def all_or_nothing(program):
    def scenario(faults):
        standing = set()
        fakes = {square: lambda n: standing.add(n) or n, forget: standing.discard, total: sum}
        try:
            Simulation(fakes=fakes, faults=faults).execute(program)
        except UndoFailed:
            return
        except Failure:
            assert not standing
        else:
            assert standing == {1, 2, 3}

    return scenario


def test_explore_finds_no_fault_with_undo_and_one_without():
    explore(all_or_nothing(books), depth=1)
    with pytest.raises(AssertionError):
        explore(all_or_nothing(books_carelessly), depth=1)


@workflow
def squares_slowly(number: int) -> Program[None]:
    yield Activity(square, number)
    yield Signal(GO)


@workflow
def of_runs() -> Program[None]:
    yield Map(squares_slowly, range(5), limit=2, undo=forget)


def test_a_workflow_step_that_is_interrupted_is_in_doubt():
    run = simulation().start(of_runs)
    run.cancel()
    with pytest.raises(RunCancelled):
        run.result()
    assert SEEN["undone"] == SEEN["done"] == Counter(range(2))


@workflow
def cleans_up() -> Program[None]:
    yield Compensate(Map(work.picky, range(5)), undo=Activity(forget, -1))


def test_as_a_step_a_map_that_fails_halfway_is_in_doubt():
    with pytest.raises(MapFailed):
        simulation().execute(cleans_up)
    assert SEEN["undone"] == {-1: 1}


def handle(number):
    result = yield from Activity(work.picky, number)
    yield Activity(forget, result)


@workflow
def as_completed(count: int) -> Program[int]:
    outcomes = yield from All(*(Attempt(Call(handle, n)) for n in range(count)), limit=100)
    return sum(isinstance(each, Rejected) for each in outcomes)


def test_results_handled_as_they_complete_survive_failures_and_take_linear_work():
    lines = []
    for count in (200, 800):
        run = simulation(picky=Fake(work.picky, takes=1)).start(as_completed, count)
        assert run.result() == count // 10
        lines.append(len(run.transcript().lines))
    assert lines[1] <= 4 * lines[0]


def page_of(number: int) -> str: ...
async def page_of_async(number: int) -> str: ...
def longest(pages: list[str]) -> str: ...


@workflow
def finds_longest(of_async: bool, limit: int) -> Program[int]:
    step = page_of_async if of_async else page_of
    return len((yield from Map(step, range(600), limit=limit, reduce=longest)).value)


@pytest.mark.parametrize(("of_async", "limit"), [(False, 8), (False, 100), (True, 100)])
def test_large_results_that_are_reduced_fill_no_history(of_async, limit):
    def page(number):
        return "x" * (200_000 + number)

    sim = simulation(page_of=page, page_of_async=page, longest=max)
    assert sim.execute(finds_longest, of_async, limit) == 200_599


@workflow
def lists_squares(count: int) -> Program[list[int]]:
    return (yield from Map(square, range(count))).results


def test_only_a_part_of_many_batches_has_a_run_of_its_own():
    for count, parts in (10, 0), (100, 1):
        sim = simulation()
        assert sim.execute(lists_squares, count) == [n * n for n in range(count)]
        assert len(runs_of(sim, "yieldwork.map.part")) == parts


def test_a_map_of_quick_async_steps_with_numbers_to_reduce_needs_only_its_coordinator():
    sim = simulation(square_async=Fake(lambda number: number, takes=0.005))
    assert sim.execute(sums, 5_000) == sum(range(5_000))
    assert not runs_of(sim, "yieldwork.map.part")


def test_every_place_of_the_limit_is_used():
    sim = simulation(square_async=Fake(square, takes=0.5))
    sim.start(sums, 5_000)
    sim.advance(0.6)
    assert len(SEEN["done"]) == 100


@workflow
def paced_with_undo() -> Program[None]:
    yield Map(square, range(8), limit=1, rate=0.2, tolerate=3, undo=forget)


@pytest.mark.parametrize("events", range(40, 80, 4))
def test_a_part_that_fills_its_coordinators_history_is_undone(events):
    fakes = {fn: fn for fn in work.ACTIVITIES}
    with pytest.raises(Failure):
        Simulation(fakes=fakes, limits=Limits(history_events=events)).execute(paced_with_undo)
    assert SEEN["done"] and set(SEEN["done"]) <= set(SEEN["undone"])
