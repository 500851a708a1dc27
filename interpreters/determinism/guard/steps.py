"""Runs a step of workflow code under the guard.

An audit hook stops effects on files, sockets and processes, whoever calls them. Clocks and
randomness raise no audit event, so calls are traced as well. Both are installed at the first step
and cannot be removed; outside a step they only return.
"""

import functools
import gc
import sys
import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from ....dsl.failures import NonDeterminism, UsageError
from ....dsl.waiver import ENTER_EVENT, EXIT_EVENT, YIELD_INSIDE
from ...introspection import imports
from ...introspection.tracing import CallTracer, Frame, calling_frame
from .. import defaults, hazards
from ..hazards import BUILTIN_NAMES, METHOD_NAMES, Violation, classify_builtin, is_under
from . import hooks
from .attribution import attribute_to_user

# Audit events that are common and always harmless.
_FREQUENT = frozenset({"object.__getattr__", "sys._getframe", "builtins.id"})


@dataclass(slots=True)
class _ThreadState:
    """What one thread's guard is doing."""

    watching: bool = False
    was_watching_before_gc: bool = False
    error: NonDeterminism | None = None
    #: Each `unguarded()` that this step has entered and not left, with the frame that entered it.
    open_blocks: list[tuple[object, Frame]] = field(default_factory=list)
    #: Whether the step has set either of those, so that an ordinary one ends with a single test.
    eventful: bool = False


class _Thread(threading.local):
    state: _ThreadState | None = None


_thread = _Thread()
_installing = threading.Lock()
_installed = False


def guarded[*Ts, T](fn: Callable[[*Ts], T], *args: *Ts) -> T:
    """Calls `fn(*args)` with the guard active on this thread, and returns its result.

    Raises `NonDeterminism`, with the user's line and the command to use, in place of any call that
    would not replay. It is raised from here even if `fn` catches it. Raises `UsageError` if `fn`
    leaves a generator suspended inside `with unguarded():`.
    """
    state = _thread.state or _init_thread()
    if state.watching:
        return fn(*args)
    if _tracer.counts:
        _tracer.counts.clear()
    try:
        state.watching = True
        return fn(*args)
    finally:
        state.watching = False
        if state.eventful:
            _end_eventful_step(state)


def _end_eventful_step(state: _ThreadState) -> None:
    error, blocks = state.error, state.open_blocks
    state.error, state.open_blocks = None, []
    state.eventful = False
    if error is not None:
        raise error
    if blocks:
        _, frame = blocks[-1]
        raise UsageError(f"{frame.file}:{frame.line}: {YIELD_INSIDE}")


def watched[T](fn: Callable[..., T], what: str) -> Callable[..., T]:
    """`fn` under the guard, for `Codec.watched`: each replay decodes its payloads again."""
    violation = classify_builtin(fn)

    def call(*args: Any, **keywords: Any) -> T:
        try:
            if violation:
                raise NonDeterminism(str(violation))
            return guarded(functools.partial(fn, **keywords) if keywords else fn, *args)
        except NonDeterminism as error:
            # In place, since a step around this one raises the same exception again.
            error.args = (f"decoding ran {what}: {error}",)
            raise

    return call


def _init_thread() -> _ThreadState:
    global _installed
    with _installing:
        if not _installed:
            # Under `-X lazy_imports=all`, a hook would be called by the import of a name it uses.
            own = (__name__.rpartition(".")[0], hazards.__name__, defaults.__name__)
            imports.load_all(*own, imports.__name__.rpartition(".")[0])
            _tracer.start()
            sys.addaudithook(_audit)
            gc.callbacks.append(_on_gc)
            _installed = True
    _thread.state = _ThreadState()
    return _thread.state


def _enforce(hook: Callable[..., Violation | None], frame: Frame, *details: object) -> None:
    """Raises if this thread is in a step, and `hook` finds a violation that the workflow caused."""
    state = _thread.state
    if state is None or not state.watching:
        return
    state.watching = False
    try:
        lifted = state.open_blocks and _is_unguarded(state, frame)
        violation = None if lifted else hook(frame, *details)
        message = violation and attribute_to_user(violation, frame, guarded)
    finally:
        state.watching = True
    if message:
        state.error, state.eventful = state.error or NonDeterminism(message), True
        raise state.error


def _is_unguarded(state: _ThreadState, innermost: Frame) -> bool:
    """Goes by the stack, so that a generator suspended inside a block lifts nothing for others."""
    return any(each.is_same(frame) for _, frame in state.open_blocks for each in innermost.stack())


def _on_gc(phase: str, info: dict[str, int]) -> None:
    """Finalizers belong to whoever left the garbage, not to the step that the collector paused."""
    if state := _thread.state:
        if phase == "start":
            state.was_watching_before_gc, state.watching = state.watching, False
        else:
            state.watching = state.was_watching_before_gc


def _audit(event: str, args: tuple[Any, ...]) -> None:
    if event in _FREQUENT or (state := _thread.state) is None or not state.watching:
        return
    if event == ENTER_EVENT:
        state.open_blocks.append((args[0], calling_frame(skip=1)))
        state.eventful = True
    elif event == EXIT_EVENT:
        entered = [each for each in state.open_blocks if each[0] is args[0]]
        if entered:  # Otherwise an earlier step entered it, and has been refused for that.
            state.open_blocks.remove(entered[-1])
    else:
        _enforce(hooks.on_audit, calling_frame(), event, args)


_tracer = CallTracer(
    report=_enforce,
    is_active=lambda: (state := _thread.state) is not None and state.watching,
    entry_hooks=hooks.ON_ENTRY,
    return_hooks=hooks.ON_RETURN,
    is_harmless=defaults.is_known_harmless,
    call_hook=hooks.on_call,
    builtin_names=BUILTIN_NAMES,
    method_names=METHOD_NAMES,
    function_names=hooks.EVENT_LOOP_VIOLATIONS,
    untraced=hooks.UNTRACED,
    is_trusted=lambda module: is_under(module, hooks.FRAMEWORK_MODULES),
)
