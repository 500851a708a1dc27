"""What the kernel reads from bytecode about a yield, against what the syntax tree says."""

import ast
import contextlib
import itertools
import random
import textwrap

import pytest

from yieldwork.interpreters.introspection import frames

# `A`, `B` and `C` stand for blocks.
SHAPES = [
    "try:\n A\nfinally:\n B",
    "try:\n A\nexcept KeyError:\n B",
    "try:\n A\nexcept:\n B",
    "try:\n A\nexcept (KeyError, errors.Other) as error:\n B\nfinally:\n C",
    "try:\n A\nexcept KeyError:\n B\nexcept ValueError:\n C",
    "try:\n A\nexcept KeyError:\n B\nexcept:\n C",
    "try:\n A\nexcept KeyError:\n pass\nelse:\n B\nfinally:\n C",
    "try:\n A\nexcept KeyError, errors.Other:\n B\nfinally:\n C",
    "try:\n A\nexcept* KeyError, ValueError:\n yield N\nfinally:\n B",
    "try:\n A\nexcept* KeyError as group:\n yield N\nexcept* ValueError:\n pass\nelse:\n B",
    "try:\n with manager() as x:\n  A\nfinally:\n with manager():\n  B",
    "for _ in one(0):\n try:\n  A\n  return [*x for x in ()]\n finally:\n  B",
    "try:\n A\n return 1\nfinally:\n B",
    "try:\n A\nfinally:\n B\n return 2",
    "try:\n pass\nfinally:\n A",
    "try:\n return 3\nfinally:\n A",
    "try:\n raise Bug\nfinally:\n A",
    "for _ in (1, 2):\n try:\n  A\n  continue\n finally:\n  B",
    "while flag:\n try:\n  A\n  break\n finally:\n  B\n  break",
    "with manager():\n A",
    "with manager(), manager():\n A\nB",
    "if flag:\n A\nelse:\n B",
    "match flag:\n case True:\n  A\n case _:\n  B",
    "A\nB",
    "A\n" + "flag and flag.real\n" * 60 + "B",
]
LEAVES = [
    "yield N",
    "x = yield from one(N)",
    "x = [(yield N), [each for each in (1, 2)]]",
    "x = t'{(yield N)}'",
    "x = [*each for each in [(yield N) or ()]]",
    "(yield N) if flag else (yield N)",
]


class Bug(Exception):
    pass


class errors:
    Other = IndexError


def one(number):
    yield number


def fill(shape, blocks):
    lines = []
    for line in shape.splitlines():
        indent = line[: -len(line.lstrip())]
        lines.append(textwrap.indent(blocks(), indent) if line.strip() in "ABC" else line)
    return "\n".join(lines)


def numbered(body):
    pieces = f"def program():\n{textwrap.indent(body, ' ')}".split("N")
    return "".join(f"{piece}{n}" for n, piece in enumerate(pieces[:-1])) + pieces[-1]


def sources():
    for outer, inner in itertools.product(SHAPES, repeat=2):
        yield numbered(fill(outer, lambda inner=inner: fill(inner, lambda: "yield N")))
    chance = random.Random(0)

    def block(depth):
        if depth == 0 or chance.random() < 0.3:
            return chance.choice(LEAVES)
        return fill(chance.choice(SHAPES[:-1]), lambda: block(depth - 1))

    for _ in range(300):
        yield numbered(block(3) + "\nyield N")


def surroundings(node, around=()):
    """Each yield's number, with the statements round it and the part of each that it is in."""
    if isinstance(node, ast.Yield | ast.YieldFrom):
        number = node.value.args[0] if isinstance(node, ast.YieldFrom) else node.value
        yield number.value, around
    for part, children in ast.iter_fields(node):
        for child in children if isinstance(children, list) else [children]:
            if isinstance(child, ast.AST):
                yield from surroundings(child, (*around, (node, part)))


def stops(program, throw_at=None, error=None):
    """Step a generator, throwing `error` at one yield. Gives each number that it yields."""
    with contextlib.suppress(StopIteration, Bug, KeyError, ValueError):
        number = next(program)
        for count in range(60):
            yield number
            number = program.throw(error) if count == throw_at else next(program)
    frames.close(program)


def compiled(source):
    scope = {"flag": True, "manager": contextlib.nullcontext, "one": one}
    scope.update(Bug=Bug, errors=errors)
    exec(compile(source, "<shape>", "exec"), scope)
    return scope["program"]


@pytest.mark.filterwarnings("ignore::SyntaxWarning")
def test_a_yield_is_in_finally_exactly_where_the_syntax_says():
    answers = set()
    for source in sources():
        make, where = compiled(source), dict(surroundings(ast.parse(source)))
        for throw_at, error in [(None, None), *itertools.product(range(3), (Bug, KeyError))]:
            program = make()
            for number in stops(program, throw_at, error):
                expected = any(part == "finalbody" for _, part in where[number])
                assert frames.in_finally(program) == expected, f"yield {number} of\n{source}"
                answers.add(expected)
    assert answers == {True, False}


def may_catch_a_bug(node, part):
    bare = isinstance(node, ast.Try) and any(each.type is None for each in node.handlers)
    return part == "body" and (bare or isinstance(node, ast.With | ast.TryStar))


def escapes(thrown, now):
    """Whether a bug thrown at one yield is still escaping at the next; `None` if it may be gone."""
    pairs = enumerate(zip(thrown, now, strict=False))
    fork = next((depth for depth, (one, other) in pairs if one != other), None)
    if fork is None or now[fork] != (thrown[fork][0], "finalbody"):
        return None
    if any(may_catch_a_bug(*each) for each in thrown[fork:]):
        return None
    return not any(may_catch_a_bug(*each) for each in thrown[:fork])


@pytest.mark.filterwarnings("ignore::SyntaxWarning")
def test_an_exception_in_finally_escapes_unless_something_further_out_may_catch_it():
    answers = set()
    for source in sources():
        if any(words in source for words in ("raise Bug", "return 2", "break")):
            continue  # These replace or swallow the exception on its way.
        make, where = compiled(source), dict(surroundings(ast.parse(source)))
        for throw_at in range(3):
            program, bug = make(), Bug()
            walk = stops(program, throw_at, bug)
            before = list(itertools.islice(walk, throw_at + 1))
            assert frames.uncaught_in_finally(program) == []
            if (after := next(walk, None)) is not None:
                expected = escapes(where[before[-1]], where[after])
                if expected is not None:
                    found = frames.uncaught_in_finally(program)
                    assert found == [bug] * expected, f"yield {after} of\n{source}"
                    answers.add(expected)
            frames.close(program)
    assert answers == {True, False}


def test_an_exception_that_cleanup_has_caught_for_itself_is_not_escaping():
    def program():
        try:
            yield 1
        finally:
            try:
                int("many")
            except ValueError:
                yield 2

    running = program()
    next(running)
    assert running.throw(KeyError) == 2
    assert frames.uncaught_in_finally(running) == []
    frames.close(running)


@pytest.mark.parametrize(("thrown", "escapes"), [(Bug, True), (IndexError, False)])
def test_the_clauses_of_a_caller_decide_whether_a_helpers_exception_escapes(thrown, escapes):
    def helper():
        try:
            yield 1
        finally:
            yield 2

    def program():
        try:
            yield from helper()
        except KeyError, errors.Other:
            yield 3

    running, error = program(), thrown()
    next(running)
    running.throw(error)
    assert frames.uncaught_in_finally(running) == [error] * escapes
    frames.close(running)


def test_a_yield_under_except_star_is_not_in_finally():
    def program():
        try:
            yield 1
        except* KeyError:
            yield 2
        finally:
            yield 3

    running = program()
    next(running)
    running.throw(KeyError)
    assert not frames.in_finally(running)
    next(running)
    assert frames.in_finally(running)
    frames.close(running)


def test_closing_discards_what_cleanup_yields_and_gives_no_handler_a_chance():
    seen = []

    def helper():
        try:
            yield
        finally:
            seen.append("inner")
            yield

    def program():
        try:
            yield from helper()
        except Exception:
            seen.append("caught")
        finally:
            seen.append("outer")
            yield

    running = program()
    next(running)
    frames.close(running)
    assert seen == ["inner", "outer"]
    assert running.gi_frame is None
