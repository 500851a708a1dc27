import pytest

from tests.chaos.inline import Entry, InlineChaos, problems


async def test_inline_sagas_end_whole_through_a_freeze_and_a_deploy(tmp_path):
    report = await InlineChaos(tmp_path).run(12, ["freeze", "deploy"], patience=170)
    assert report.violations == []
    assert report.figures["done"] > 0
    assert report.figures["segments lost"] > 0


@pytest.mark.parametrize(
    ("attempts", "problem"),
    [
        ("a1 b1 a2", "a ran again after b had begun"),
        ("a1 b2 refused b1", "b began under a host whose checkpoint had been refused"),
        ("a1 a1", "a had attempt 1 twice"),
    ],
)
def test_the_audit_notices(attempts, problem):
    entries = [
        Entry("", word, 1, "", 0, 0)
        if word == "refused"
        else Entry(word[0], "began", 1, word[0], int(word[1]), 0)
        for word in attempts.split()
    ]
    assert list(problems(entries)) == [problem]
