"""What there is to serve: the modules' workflows and activities, and those that they name."""

import inspect
from collections.abc import Callable, Iterable, Sequence
from types import ModuleType
from typing import Any

from ..dsl import UsageError
from ..dsl.activities import Method, activity_definition, activity_name
from ..dsl.workflows import workflow_definition
from ..interpreters.determinism import Dependency, find_dependencies, is_declared_activity
from . import loading
from .outcomes import Misuse
from .terminal import relative, say

type Function = Callable[..., Any]


def workflows_in(module: ModuleType) -> list[Function]:
    """The workflows that a module defines or imports."""
    return list(filter(_is_workflow, vars(module).values()))


def workflow_at(reference: str) -> tuple[ModuleType, Function]:
    """The module and the workflow in `module:name`."""
    module, name = loading.split(reference, "shop:checkout")
    known = {workflow_definition(each).name: each for each in workflows_in(module)}
    workflow = known.get(name) or vars(module).get(name)
    if workflow is None:
        others = loading.suggestion(name, known) or f"; it has: {', '.join(known) or 'none'}"
        raise Misuse(f"{module.__name__} has no workflow {name}{others}")
    return module, workflow


def _is_workflow(value: object) -> bool:
    return inspect.getattr_static(value, "__yieldwork_workflow__", None) is not None


class Catalogue:
    """Some workflows, their children, and the activities of all of them."""

    def __init__(self, modules: Sequence[ModuleType], roots: Iterable[Function]) -> None:
        self.roots = list(dict.fromkeys(roots))
        self.workflows = list(self.roots)
        marked = [
            each
            for module in modules
            for each in vars(module).values()
            if is_declared_activity(each)
        ]
        self.functions: dict[Function, None] = dict.fromkeys(marked)
        self.mentions: list[Dependency] = []
        for workflow in self.workflows:
            self.mentions += (found := list(find_dependencies(workflow)))
            for each in found:
                if not callable(each.target):
                    continue
                if each.is_activity:
                    self.functions[each.target] = None
                elif _is_workflow(each.target) and each.target not in self.workflows:
                    self.workflows.append(each.target)

    @classmethod
    def of(cls, names: Sequence[str], *, needs_workflows: bool = True) -> Catalogue:
        """Everything in the modules and packages of these names."""
        modules = [module for name in names for module in loading.modules(name)]
        found = cls(modules, (each for module in modules for each in workflows_in(module)))
        if needs_workflows and not found.roots:
            raise Misuse(f"there is no @workflow in {', '.join(names)}")
        return found

    def queues(self) -> set[str]:
        """Every task queue that the code names."""
        named = {workflow_definition(each).task_queue for each in self.workflows}
        named |= {each.task_queue for each in self.mentions}
        methods = [each.target for each in self.mentions if isinstance(each.target, Method)]
        named |= set(map(_own_queue, [*self.functions, *methods]))
        return {each for each in named if each}

    def activities(self, supplied: Sequence[object]) -> list[Function]:
        """All that a worker should serve, given the functions and objects that were supplied."""
        found = self.functions | {each: None for each in supplied if inspect.isroutine(each)}
        objects = [each for each in supplied if not inspect.isroutine(each)]
        for each in objects:
            marked = inspect.getmembers_static(type(each), is_declared_activity)
            found |= {getattr(each, name): None for name, _ in marked}
        for mention in self.mentions:
            if isinstance(method := mention.target, Method):
                listed = any(getattr(each, "__func__", None) is method.fn for each in found)
                if not listed and (bound := _bind(method, objects, mention)):
                    found[bound] = None
        return list(found)

    def warn_of_missing(self, activities: Iterable[Function]) -> None:
        """Point out the commands for this queue that its worker may be unable to serve."""
        served = {(True, activity_name(each)) for each in activities}
        served |= {(False, workflow_definition(each).name) for each in self.workflows}
        for each in dict.fromkeys(self.mentions):
            if each.routed or (each.is_activity, each.target) in served:
                continue
            if isinstance(each.target, str):
                problem = f"nothing here is named {each.target}; give it a task_queue="
            elif each.target is None:
                mark = "@activity" if each.is_activity else "@workflow"
                problem = f"cannot tell what this runs; it needs {mark}, in a module given here"
            else:
                continue
            say(f"{relative(each.place)}: {problem}", "yellow")


def _own_queue(target: object) -> str | None:
    queue: str | None = activity_definition(target).options.get("task_queue")
    return queue


def _bind(method: Method, objects: Sequence[object], mention: Dependency) -> Function | None:
    name, spelled = method.fn.__name__, method.fn.__qualname__
    having = [each for each in objects if hasattr(type(each), name)]
    heirs = [e for e in having if any(vars(c).get(name) is method.fn for c in type(e).__mro__)]
    # Without an heir, the class is a protocol and any object with the method will do.
    match heirs or having:
        case [owner]:
            bound: Function = getattr(owner, name)
            return bound
        case []:
            if mention.routed or _own_queue(method):
                return None  # Another queue's workers have the object.
            problem = "needs an object; supply it with --activities module:name"
        case _:
            problem = "fits more than one of the objects in --activities"
    raise UsageError(f"{relative(mention.place)}: the activity {spelled} {problem}")
