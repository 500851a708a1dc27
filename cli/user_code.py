"""The code behind a run, against which names and values are checked."""

from __future__ import annotations

import ast
import contextlib
import sys
from collections.abc import Sequence
from typing import Any

from ..dsl import Channel, Query, State, Update
from ..dsl.workflows import workflow_definition
from ..interpreters.determinism.lint.calls import is_activity
from ..interpreters.determinism.lint.reachability import entry_points, reachable
from ..interpreters.determinism.lint.values import object_of
from . import loading
from .catalogue import Catalogue, Function
from .outcomes import Misuse
from .runs import listed

_KINDS: dict[str, Any] = {
    "signal": (Channel,),
    "update": (Update,),
    "state or query": (State, Query),
}
_COMMANDS = {"signal": "send", "update": "ask", "state or query": "read"}


class Code:
    """The workflows in `modules`. With none given, each is looked for under the current folder."""

    def __init__(self, modules: Sequence[str]) -> None:
        self._modules = modules
        self._workflows: dict[str, Function] = {}
        self._named: dict[str, list[Any]] = {}

    def workflow(self, name: str) -> Function:
        """The workflow that runs under this name."""
        if name not in self._workflows:
            modules = self._modules or [loading.module_declaring(name, "give --module")]
            with contextlib.redirect_stdout(sys.stderr):  # A module's prints would spoil the JSON.
                found = [workflow_definition(each) for each in Catalogue.of(modules).workflows]
            fitting = [e for e in found if e.name == name] or [e for e in found if e.dynamic]
            if not fitting:
                has = listed([each.name for each in found])
                raise Misuse(f"{', '.join(modules)} has no workflow {listed([name])}; it has {has}")
            self._workflows[name] = fitting[0].fn
        return self._workflows[name]

    def declaration(self, workflow: str, kind: str, name: str) -> Any:
        """The workflow's "signal", "update" or "state or query" of this name, or at `module:name`.

        Only those that the workflow's source names count, since it would never take another.
        """
        if workflow not in self._named:
            self._named[workflow] = _objects_named_by(self.workflow(workflow))
        known = {
            label: {each.name: each for each in self._named[workflow] if isinstance(each, classes)}
            for label, classes in _KINDS.items()
        }
        if name in known[kind]:
            return known[kind][name]
        if ":" in name:
            found = loading.member(name, "shop:approval")
            if not isinstance(found, _KINDS[kind]):
                raise Misuse(f"{name} is not the declaration of a {kind}")
            return found
        for other in (label for label in known if name in known[label]):
            raise Misuse(f"use `yieldwork {_COMMANDS[other]}` for the {other} {name} of {workflow}")
        raise Misuse(
            f"{listed([workflow])} has no {kind} {name}; it has: {listed([*known[kind]]) or 'none'}"
            f" (write module:name for one that its source does not show)"
        )


def _objects_named_by(workflow: Function) -> list[Any]:
    definition = workflow_definition(workflow)
    visits = reachable(entry_points(workflow), is_activity, programs=True, waived=True)
    named = (
        object_of(each.resolver.value(each.node))
        for each in visits
        # What a run sends to another, or reads from it, says nothing of what it takes itself.
        if isinstance(each.node, ast.Name | ast.Attribute)
        and each.resolver.command_name(each.parent) not in ("Send", "Read")
    )
    own = (each for each in named if isinstance(each, Channel | State | Query))
    return [*own, *definition.signals.values(), *definition.updates.values()]
