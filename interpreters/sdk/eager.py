"""Which starts may hand their first workflow task straight to a worker in this process."""

import contextlib
from collections import Counter
from collections.abc import Iterator

from temporalio.client import Client

_SERVED: Counter[tuple[object, str, str]] = Counter()


def _key(client: Client, task_queue: str) -> tuple[object, str, str]:
    return client.service_client, client.namespace, task_queue


@contextlib.contextmanager
def serving(client: Client, task_queue: str, eager: bool) -> Iterator[None]:
    """Note a running worker. A versioned one is not `eager`: the server must choose the version."""
    key = _key(client, task_queue)
    _SERVED[key] += eager
    try:
        yield
    finally:
        _SERVED[key] -= eager
        if not _SERVED[key]:
            del _SERVED[key]


def is_served_here(client: Client, task_queue: str) -> bool:
    """Whether such a worker shares this client's connection."""
    return bool(_SERVED[_key(client, task_queue)])
