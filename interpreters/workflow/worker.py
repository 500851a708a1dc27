"""An SDK worker with the plugin installed and good defaults."""

from collections.abc import Callable, Iterable, Mapping
from datetime import timedelta
from typing import Any, Protocol

import temporalio.client
import temporalio.worker

from ...codecs import Codec
from ...codecs.payloads import codec_for
from ...dsl import Operation
from ..kernel import Observer
from ..protocol.limits import Limits
from .plugin import Plugin


class Connected(Protocol):
    """What a worker takes from a yieldwork `Client`."""

    sdk: temporalio.client.Client
    task_queue: str
    codec: Codec
    limits: Limits


class Worker(temporalio.worker.Worker):
    """Serves workflows and activities on the client's task queue. Use `async with`, or `run()`.

    Each sync activity gets a thread, and a stopping worker gives activities 30 seconds to finish.
    The codec and limits are the client's unless given. Other keywords go to the SDK's worker.
    """

    def __init__(
        self,
        client: Connected,
        *,
        workflows: Iterable[Callable[..., Any]] = (),
        activities: Iterable[Callable[..., Any]] = (),
        operations: Mapping[Operation[Any, Any], Callable[..., Any]] | None = None,
        task_queue: str | None = None,
        codec: Codec | None = None,
        limits: Limits | None = None,
        sandbox: bool = False,
        observer: Callable[[str], Observer] | None = None,
        **options: Any,
    ) -> None:
        plugin = Plugin(
            workflows=workflows,
            activities=activities,
            operations=operations,
            sandbox=sandbox,
            observer=observer,
            codec=codec_for(codec, client.sdk.data_converter) if codec else client.codec,
            limits=limits or client.limits,
        )
        options.setdefault("graceful_shutdown_timeout", timedelta(seconds=30))
        options["plugins"] = [*options.get("plugins", ()), plugin]
        super().__init__(client.sdk, task_queue=task_queue or client.task_queue, **options)
