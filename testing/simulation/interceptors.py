"""Running the SDK's activity interceptors around a simulated activity."""

import asyncio
import inspect
from collections.abc import Callable, Sequence
from typing import Any

from temporalio import activity, worker
from temporalio.testing import ActivityEnvironment

from ...dsl import UsageError
from ...interpreters.protocol.activities import ServedActivity


def require_activity_interceptors(interceptors: Sequence[object]) -> None:
    """Refuse an interceptor that would silently do nothing here."""
    for each in interceptors:
        own = getattr(type(each), "intercept_activity", None)
        if own is None or own is worker.Interceptor.intercept_activity:
            raise UsageError(
                f"{type(each).__name__} does not intercept activities; client and workflow "
                "interceptors need the SDK's runtime, so test them against start_server()"
            )


class _Environment(worker.ActivityOutboundInterceptor):
    """The end of the outbound chain: what `info` and `heartbeat` did before any interceptor."""

    def __init__(self, environment: ActivityEnvironment) -> None:
        self._info, self._on_heartbeat = environment.info, environment.on_heartbeat

    def info(self) -> activity.Info:
        return self._info

    def heartbeat(self, *details: Any) -> None:
        self._on_heartbeat(*details)


class _Call(worker.ActivityInboundInterceptor):
    """The end of the inbound chain, which calls the function."""

    def __init__(
        self, environment: ActivityEnvironment, call: Callable[[Any, Sequence[Any]], Any]
    ) -> None:
        self._environment, self._call = environment, call

    def init(self, outbound: worker.ActivityOutboundInterceptor) -> None:
        self._environment.info, self._environment.on_heartbeat = outbound.info(), outbound.heartbeat

    async def execute_activity(self, input: worker.ExecuteActivityInput) -> Any:
        # In a thread, since a plain function may run an event loop of its own.
        value = await asyncio.to_thread(self._call, input.fn, input.args)
        return await value if inspect.isawaitable(value) else value


async def intercepted(
    interceptors: Sequence[worker.Interceptor],
    environment: ActivityEnvironment,
    served: ServedActivity,
    call: Callable[[Any, Sequence[Any]], Any],
    args: Sequence[Any],
) -> Any:
    """Run one attempt through the interceptors, the first outermost, and then `call(fn, args)`."""
    chain: worker.ActivityInboundInterceptor = _Call(environment, call)
    for each in reversed(interceptors):
        chain = each.intercept_activity(chain)
    chain.init(_Environment(environment))
    return await chain.execute_activity(worker.ExecuteActivityInput(served.fn, args, None, {}))
