"""Parsed source files, and the way from a function back to its syntax."""

import ast
import functools
import io
import linecache
import re
import tokenize
import warnings
from collections.abc import Iterator
from typing import Any

from ...introspection.functions import is_user_code, module_of

FunctionNode = ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda

_WAIVER = re.compile(r"#\s*yieldwork:\s*allow\b")


class SourceFile:
    """One file's syntax tree, with each node's parent and the lines whose findings are waived."""

    def __init__(self, file: str, text: str) -> None:
        self.file = file
        with warnings.catch_warnings(action="ignore"):  # The import has already given them.
            self.tree = ast.parse(text)
        self.parent: dict[ast.AST, ast.AST] = {}
        self._functions: dict[tuple[str, int], list[FunctionNode]] = {}
        for node in ast.walk(self.tree):
            self.parent.update(dict.fromkeys(ast.iter_child_nodes(node), node))
            if isinstance(node, FunctionNode):
                first = min(each.lineno for each in [node, *getattr(node, "decorator_list", ())])
                key = getattr(node, "name", "<lambda>"), first
                self._functions.setdefault(key, []).append(node)
        self.waived: set[int] = set()
        if _WAIVER.search(text):  # Tokenizing is slow, but tells a comment from a string.
            for token in tokenize.generate_tokens(io.StringIO(text).readline):
                if token.type == tokenize.COMMENT and _WAIVER.search(token.string):
                    self.waived.add(token.start[0])

    def function(self, name: str, line: int) -> FunctionNode | None:
        """The definition that starts there, unless the file has changed or two lambdas do."""
        found = self._functions.get((name, line), [])
        return found[0] if len(found) == 1 else None

    def ancestors(self, node: ast.AST) -> Iterator[ast.AST]:
        """What encloses `node`, innermost first."""
        while node in self.parent:
            node = self.parent[node]
            yield node


def read(file: str, namespace: dict[str, Any], root_module: str) -> SourceFile | None:
    """The source of a file, a notebook cell or a zipped module, if it is the user's and has any."""
    if not is_user_code(module_of(namespace), file, root_module):
        return None
    linecache.checkcache(file)
    return _parse(file, "".join(linecache.getlines(file, namespace)))


@functools.lru_cache(maxsize=256)
def _parse(file: str, text: str) -> SourceFile | None:
    try:
        return SourceFile(file, text) if text else None
    except SyntaxError, ValueError, tokenize.TokenError:
        return None


@functools.lru_cache(maxsize=4096)
def own_nodes(function: FunctionNode) -> tuple[ast.AST, ...]:
    """The nodes that run when `function` does. Nested definitions are listed but not entered."""
    body = function.body
    pending: list[ast.AST] = [*body] if isinstance(body, list) else [body]
    for node in pending:
        if not isinstance(node, FunctionNode | ast.ClassDef):
            pending.extend(ast.iter_child_nodes(node))
    return tuple(pending)


def is_generator(function: FunctionNode) -> bool:
    return any(isinstance(node, ast.Yield | ast.YieldFrom) for node in own_nodes(function))


def parameters(function: FunctionNode) -> list[ast.arg]:
    """The named parameters, positional ones first."""
    return [*function.args.posonlyargs, *function.args.args, *function.args.kwonlyargs]


def called_name(node: ast.AST | None) -> str:
    """The last word before a call's parenthesis; empty for anything else."""
    if not isinstance(node, ast.Call):
        return ""
    return getattr(node.func, "attr", None) or getattr(node.func, "id", "")
