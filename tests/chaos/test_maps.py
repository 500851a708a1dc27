from tests.chaos.maps import MapChaos


async def test_a_map_counts_each_item_once_and_a_cancelled_one_leaves_nothing(tmp_path):
    report = await MapChaos(tmp_path).run(items=1_500, kills=1, patience=170)
    assert report.violations == []
    assert (report.figures["workers killed"], report.figures["server restarts"]) == (1, 1)
    assert report.figures["items undone"] >= report.figures["items booked"] > 0
