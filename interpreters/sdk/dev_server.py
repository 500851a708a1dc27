"""An embedded Temporal server, for tests and for trying things out."""

import shutil
from collections.abc import Sequence
from typing import Any

from temporalio.testing import WorkflowEnvironment

# Left alone, the dev server takes 100 ms for each activity, and a second for the shortest timer
# and between two runs of one id.
_UNTHROTTLED = (
    "history.transferProcessorMaxPollRPS=1000",
    "history.timerProcessorMaxPollRPS=1000",
    'history.timerProcessorMaxTimeShift="10ms"',
    'history.workflowIdReuseMinimalInterval="50ms"',
)


async def start_server(*, settings: Sequence[str] = (), **options: Any) -> WorkflowEnvironment:
    """Start the Temporal CLI's dev server on loopback and a free port. Use it with `async with`.

    It takes `temporal` from PATH; failing that, the SDK downloads the official build. `settings`
    are dynamic configuration values, as `key=json`. Other keywords go to the SDK's `start_local`.
    """
    values = [
        word for each in (*_UNTHROTTLED, *settings) for word in ("--dynamic-config-value", each)
    ]
    defaults: dict[str, Any] = {
        "dev_server_existing_path": shutil.which("temporal"),
        "dev_server_log_level": "never",
    }
    extra = ["--output", "none", *values, *options.pop("dev_server_extra_args", ())]
    return await WorkflowEnvironment.start_local(dev_server_extra_args=extra, **defaults | options)
