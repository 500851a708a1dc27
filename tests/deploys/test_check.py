"""What the check says of each kind of change. Each test runs on a history and on a recording."""

import attrs
import pytest

from tests.deploys import shop
from tests.deploys.live import line, refusal
from tests.deploys.shop import go, reserve, screen
from yieldwork.codecs import Codec
from yieldwork.dsl import (
    Activity,
    All,
    Call,
    Child,
    Info,
    NewId,
    Now,
    Program,
    Race,
    Random,
    Signal,
    Sleep,
    Spawn,
    Status,
    workflow,
)
from yieldwork.testing.replay import check_replay


async def test_a_sleep_before_a_recorded_activity_gives_both_commands_and_the_line(stored):
    file = await stored(shop.v1, finish=True)
    said = refusal([shop.sleeps_first], file)
    assert "step 1" in said
    assert 'recorded: Activity(reserve, "pen")' in said
    assert "now:      Sleep(0.01s)" in said
    assert line("sleeps_first") in said
    assert check_replay([shop.sleeps_first_guarded], file)


async def test_of_the_deploys_over_a_parked_run_only_the_guarded_one_passes(stored):
    file = await stored(shop.v1)
    assert check_replay([shop.v2], file)
    for deploy, place in (shop.unguarded, "unguarded"), (shop.only_v2, "screened"):
        said = refusal([deploy], file)
        assert "step 3 differs" in said
        assert 'now:      Activity(screen, "pen")' in said
        assert line(place) in said
    said = refusal([shop.swapped], file)
    assert 'argument item changed from "pen" to "ink"' in said
    assert line("swapped first") in said
    assert line("swapped second") in said


async def test_changed_arguments_can_be_accepted_but_changed_steps_cannot(stored):
    file = await stored(shop.v1)
    assert check_replay([shop.swapped], file, arguments=False)
    assert "step 3 differs" in refusal([shop.unguarded], file, arguments=False)


async def test_three_generations_replay_side_by_side_and_every_failure_is_reported(stored):
    files = [await stored(generation) for generation in (shop.v1, shop.v2, shop.v3)]
    assert len(check_replay([shop.v3], files[0].parent)) == 3
    said = refusal([shop.only_v3], files[0].parent)
    assert said.startswith("2 of 3 runs failed")
    assert [file.name in said for file in files] == [True, True, False]
    assert "recorded: Version(screening:v2)" in said


async def test_a_version_cannot_be_deleted_until_it_has_stood_alone(stored):
    marked, alone = await stored(shop.v2), await stored(shop.only_v2)
    assert check_replay([shop.only_v2], marked)
    assert "recorded: Version(screening:v2)" in refusal([shop.unguarded], marked)
    assert check_replay([shop.unguarded], alone)
    assert check_replay([shop.v3], alone)


async def test_a_step_that_has_gone_is_reported_where_the_code_waits(stored):
    said = refusal([shop.shortened], await stored(shop.v1))
    assert 'recorded: Activity(reserve, "ink")' in said
    assert line("shortened") in said


async def test_a_step_cannot_move_ahead_of_a_wait(stored):
    assert line("ships_early") in refusal([shop.ships_early], await stored(shop.v1, finish=True))


async def test_a_bug_is_reported_with_its_line(stored):
    said = refusal([shop.buggy], await stored(shop.v1))
    assert "the code raises KeyError: 'ink'" in said
    assert line("buggy") in said


async def test_a_workflow_name_that_has_gone_is_reported(stored):
    said = refusal([shop.quoting(shop.Quote)[0]], await stored(shop.v1))
    assert "no workflow is named order now (given: quoted)" in said


async def test_a_class_may_gain_a_default_or_lose_a_field_but_not_gain_a_required_one(stored):
    quoted, activities = shop.quoting(shop.Quote)
    file = await stored(quoted, activities=activities)
    for kind in shop.WithDefault, shop.WithoutNote:
        assert check_replay([shop.quoting(kind)[0]], file)
    strict = [shop.quoting(shop.WithRequired)[0]]
    said = refusal(strict, file)
    assert "no longer decodes" in said
    assert "currency" in said
    assert line("get_quote") in said
    codec = Codec()
    codec.migrate(shop.Quote, shop.WithRequired, lambda q: shop.WithRequired(q.price, q.note, "E"))
    assert check_replay(strict, file, codec=codec)


@attrs.frozen
class Parcel:
    sizes: list[int]


async def post(parcel: Parcel) -> None:
    return None


def kinds(size=2, wait=0.01, last=3, asked="a", word="x", local=reserve):
    """A workflow with one of each kind of step, any of which can be changed."""

    @workflow(name="echo")
    def echo(word: str) -> Program[str]:
        yield Sleep(0)
        return word

    @workflow(name="kinds")
    def run() -> Program[None]:
        yield Activity(post, Parcel([1, size]))
        yield Sleep(wait)
        yield All(*(Activity(post, Parcel([each])) for each in (1, 2, last)), batch=10)
        yield Activity(local, "pen", local=True)
        yield Child(echo, word)
        yield Status((yield from Info()).id if asked == "a" else asked)
        yield Signal(go)

    return [run, echo]


@pytest.mark.parametrize(
    ("change", "said"),
    [
        ({"size": 9}, "argument parcel changed at $.sizes[1] from 2 to 9"),
        ({"wait": 5}, "the duration changed"),
        ({"last": 4}, "argument parcel changed at $.sizes[0] from 3 to 4"),
        ({"local": screen}, "now:      LocalActivity(screen"),
        ({"word": "y"}, 'argument word changed from "x" to "y"'),
        ({"asked": "b"}, "now:      Status(id=b)"),
    ],
    ids=lambda each: next(iter(each)) if isinstance(each, dict) else "",
)
async def test_a_change_to_each_kind_of_step_is_named(stored, change, said):
    run, echo = kinds()
    file = await stored(run, activities=[post], needs=[echo])
    assert said in refusal(kinds(**change), file)


@workflow
def reads_its_surroundings() -> Program[None]:
    info = yield from Info()
    drawn = [(yield from NewId()), (yield from Now()), (yield from Random()).random()]
    yield Activity(reserve, f"{info.id} {info.run_id} {info.task_queue} {info.started} {drawn}")
    yield Signal(go)


async def test_ids_times_and_random_numbers_are_the_same_on_replay(stored):
    assert check_replay([reads_its_surroundings], await stored(reads_its_surroundings))


@shop.order
def keeps_its_timer() -> Program[None]:
    yield Spawn(Sleep(1_000))
    yield All(Activity(reserve, "pen"))
    yield Signal(go)


@shop.order
def races() -> Program[None]:
    yield Race(Sleep(1_000), Activity(reserve, "pen"))
    yield Signal(go)


async def test_a_cancel_that_is_added_or_dropped_is_a_difference(stored):
    kept, cancelled = await stored(keeps_its_timer), await stored(races)
    assert "now:      a cancel of Sleep() #1" in refusal([races], kept)
    assert "recorded: a cancel of Sleep() #1" in refusal([keeps_its_timer], cancelled)


@shop.order
def checks_locally() -> Program[None]:
    yield Activity(reserve, "pen")
    yield Activity(reserve, "ink")
    yield Activity(screen, "pen", local=True)
    yield Signal(go)


async def test_a_local_activity_added_before_a_wait_is_a_difference(stored):
    assert "now:      LocalActivity(screen" in refusal([checks_locally], await stored(shop.v1))


@shop.order
def loses_at_once() -> Program[str]:
    yield Race(Sleep(1_000), Call(nothing))
    return (yield from shop.sleeps_first())


def nothing() -> Program[None]:
    yield Now()


async def test_a_step_that_never_reaches_history_but_takes_an_id_is_a_difference(stored):
    file = await stored(shop.sleeps_first)
    said = refusal([loses_at_once], file)
    recording = "yieldwork_recording" in file.read_text()
    assert ("now:      a cancel of Sleep" if recording else "refuses it: [TMPRL1100]") in said


async def test_text_from_a_run_cannot_drive_the_terminal(stored):
    @shop.order
    def escapes() -> Program[None]:
        yield Activity(reserve, "\x1b[2J\x9b\n", id="\x1b[1m")
        yield Signal(go)

    assert all(map(str.isprintable, refusal([shop.v1], await stored(escapes)).split("\n")))
