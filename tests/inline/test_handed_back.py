"""What an inline program hands back to its workflow means what it does in a `Call`."""

from temporalio import activity as sdk

from yieldwork.dsl import Activity, All, Compensate, Inline, Program, workflow


def echo(amount: int) -> int:
    return amount


def own_id() -> str:
    return sdk.info().activity_id


def with_an_id() -> Program[str]:
    yield Activity(echo, 0)
    return (yield from Activity(own_id, id="pay-42"))


def counts_in_its_undo_function() -> Program[int]:
    held = []

    def undo(amount):
        held.append(amount)
        return Activity(echo, -amount)

    yield All(*[Compensate(Activity(echo, amount), undo=undo) for amount in (10, 20)])
    yield Activity(echo, 0)  # A host is told the arguments of its first step, and not of the next.
    return (yield from Activity(echo, sum(held)))


@workflow
def both() -> Program[tuple[str, int]]:
    return (yield from Inline(with_an_id)), (yield from Inline(counts_in_its_undo_function))


async def test_a_step_keeps_its_id_and_sees_what_an_undo_function_did(driver):
    async with driver(both, activities=[echo, own_id]) as stage:
        id, total = await (await stage.start(both)).result()
        assert (id.rpartition("/")[2], total) == ("pay-42", 30)
