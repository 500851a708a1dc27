"""Each program marks the lines that must be refused with `# !` and a word of the message."""

import pathlib
import re
import textwrap

import pytest

from yieldwork.interpreters.determinism import Finding, check

PROGRAMS = pathlib.Path(__file__).parent / "programs"


def assert_findings_match_marks(program, *modules, activities=()):
    expected = {
        (each.__file__, number): mark[1]
        for each in modules
        for number, line in enumerate(pathlib.Path(each.__file__).read_text().splitlines(), 1)
        if (mark := re.search(r"# ! (.+)", line))
    }
    found = {(f.file, f.line): f.message for f in check(program, activities=activities)}
    assert {place: found[place] for place in found.keys() - expected.keys()} == {}
    assert {
        place: word for place, word in expected.items() if word not in found.get(place, "")
    } == {}


@pytest.mark.parametrize(
    "name", ["state", "order", "yields", "calls", "honest", "waivers", "newer"]
)
def test_exactly_the_marked_lines_are_refused(name, module):
    shop = module((PROGRAMS / f"{name}.txt").read_text())
    assert_findings_match_marks(shop.program, shop, activities=getattr(shop, "ACTIVITIES", ()))


CLOCK = "import time\ndef program():\n    yield 'é'\n    time.time()\n"


def test_a_finding_reads_as_file_line_and_fix(module):
    shop = module(CLOCK)
    message = (
        "time.time() reads the clock; use `yield from Now()`. "
        "If no decision or command depends on it, put it under `with unguarded():`"
    )
    assert check(shop.program) == [Finding(shop.__file__, 4, message)]
    assert str(check(shop.program)[0]) == f"{shop.__file__}:4: {message}"


@pytest.mark.parametrize(
    "saved",
    [
        f"#\n{CLOCK}".encode("utf-8-sig"),
        f"#\n{CLOCK}".replace("\n", "\r\n").encode(),
        f"# coding: latin-1\n{CLOCK}".encode("latin-1"),
        f"\f\n{CLOCK}".encode(),
    ],
    ids=["BOM", "CRLF", "cookie", "form feed"],
)
def test_source_is_read_however_it_was_saved(saved, module):
    assert [finding.line for finding in check(module(saved).program)] == [5]


def test_a_function_without_source_has_no_findings():
    exec(CLOCK, namespace := {})
    assert check(namespace["program"]) == []


def test_a_file_that_no_longer_parses_has_no_findings(module):
    shop = module(CLOCK)
    pathlib.Path(shop.__file__).write_text("def program(:")
    assert check(shop.program) == []


def test_a_function_is_read_only_once(module):
    shop = module(CLOCK)
    check(shop.program).clear()
    pathlib.Path(shop.__file__).unlink()
    assert len(check(shop.program)) == 1


def test_a_waiver_covers_its_line_and_what_that_line_calls(module):
    shop = module("""
        HITS = []
        def count():
            HITS.append(1)
        def program():
            yield
            HITS.append(1)  # yieldwork: allow (a metric that no run reads)
            count()  # yieldwork: allow
            HITS.append("# yieldwork: allow")  # ! HITS
    """)
    assert_findings_match_marks(shop.program, shop)


def test_what_observe_is_given_to_call_is_not_read(module):
    # The check knows the command by its name, in any module of `dsl`.
    module(
        "from yieldwork.dsl import Command\nclass Observe(Command): ...", "yieldwork.dsl.observing"
    )
    shop = module("""
        import time
        from yieldwork.dsl.observing import Observe
        HITS = []
        def count(at):
            HITS.append(time.time())
        def program():
            def nested():
                HITS.append(time.time())
            yield Observe(count, 1)
            yield Observe(nested)
            yield Observe(lambda: HITS.append(time.time()))
            yield Observe(count, at=time.time())  # ! Now()
            Observe(count, 1)  # ! yield from Observe(...)
    """)
    assert_findings_match_marks(shop.program, shop)


def test_state_is_followed_across_the_users_modules(module):
    store = module(
        """
        CACHE, LIMITS = {}, {"day": 5}
        def fill(key):
            CACHE[key] = 1
        def remember(table):
            table["seen"] = True  # ! LIMITS
        """,
        "store",
    )
    shop = module("""
        import store
        from store import CACHE, LIMITS
        def program():
            yield LIMITS["day"]
            yield "a" in CACHE  # ! store.py:4
            yield store.CACHE.get("a")  # ! store.py:4
            store.remember(LIMITS)
    """)
    assert_findings_match_marks(shop.program, shop, store)


def test_installed_code_is_read_only_if_it_is_the_workflows_own_package(module):
    tally = textwrap.dedent("""
        HITS = []
        def count():
            HITS.append(1)
    """)
    own = module(tally, "shop_package.tally", "site-packages")
    other = module(tally, "metrics", "site-packages")
    flows = module(
        "def program():\n    yield own(), other()", "shop_package.flows", "site-packages"
    )
    flows.own, flows.other = own.count, other.count
    assert [finding.file for finding in check(flows.program)] == [own.__file__]


def test_a_closure_made_before_the_run_is_shared(module):
    shop = module("""
        def make():
            total, seen = 0, []
            def program():
                nonlocal total
                total += 1  # ! total
                seen.append(1)  # ! seen
                yield
            return program
    """)
    assert_findings_match_marks(shop.make(), shop)


def test_the_users_module_may_have_a_standard_modules_name(module):
    shop = module("class Fee: ...\ndef fee(): ...\ndef program():\n    yield fee(), Fee()", "sched")
    assert check(shop.program) == []


def test_a_very_long_expression_does_not_break_the_check(module):
    shop = module(f"def program(a):\n    yield {' - '.join('a' * 600)}\n    yield hash(a)")
    assert [finding.line for finding in check(shop.program)] == [3]
