import attrs

from tests.chaos.streams import StreamChaos, audit


async def test_readers_miss_and_repeat_nothing_though_a_worker_and_the_server_are_killed(tmp_path):
    chaos = StreamChaos(tmp_path)
    report = await chaos.run(chapters=4, length=150, kills=1, patience=170)
    assert report.violations == []
    assert (report.figures["workers killed"], report.figures["server restarts"]) == (1, 1)

    # The audit notices a token that is missing or repeated, even under unbroken offsets.
    *before, token, end = chaos.readers["the late reader"]
    for items in ([*before, end], [*before, token, token, end]):
        renumbered = [attrs.evolve(each, offset=offset) for offset, each in enumerate(items)]
        assert audit({"a reader": renumbered}, chapters=4, length=150) != []
