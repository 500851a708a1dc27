"""The code behind a run, against which names and values are checked."""

import ast
import contextlib
import sys
from collections.abc import Iterator, Sequence
from typing import Any

from ..dsl import Channel, Query, State, Update
from ..dsl.activities import Method, activity_definition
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
        self._results: dict[str, dict[str, Any]] = {}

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

    def result_type(self, workflow: str, activity: str) -> Any:
        """What an activity of the workflow returns. If its source does not show that, `Any`."""
        if workflow not in self._results:
            catalogue = Catalogue([], [self.workflow(workflow)])
            methods = [e.target for e in catalogue.mentions if isinstance(e.target, Method)]
            found = [activity_definition(e).signature for e in [*catalogue.functions, *methods]]
            self._results[workflow] = {each.name: each.returns for each in found}
        return self._results[workflow].get(activity, Any)

    def declaration(self, workflow: str, kind: str, name: str) -> Any:
        """The workflow's "signal", "update" or "state or query" of this name, or at `module:name`.

        Only those that the workflow's source names count, since it would never take another.
        """
        if workflow not in self._named:
            self._named[workflow] = _declarations(self.workflow(workflow))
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


def _declarations(workflow: Function) -> list[Any]:
    definition = workflow_definition(workflow)
    named = [e for e in objects_named_by(workflow) if isinstance(e, Channel | State | Query)]
    return [*named, *definition.signals.values(), *definition.updates.values()]


def objects_named_by(workflow: Function) -> Iterator[object]:
    """The objects that the source of a workflow and of its helpers names."""
    for each in reachable(entry_points(workflow), is_activity, programs=True, waived=True):
        # What a run sends to another, or reads from it, says nothing of what it takes itself.
        of_another = ("Send", "Read")
        if (
            isinstance(each.node, ast.Name | ast.Attribute)
            and each.resolver.command_name(each.parent) not in of_another
        ):
            yield object_of(each.resolver.value(each.node))
