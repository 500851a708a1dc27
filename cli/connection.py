"""Reaching the server that the SDK's environment configuration names."""

import contextlib
import inspect
import logging
import os
import re
from collections.abc import Iterator, Mapping
from datetime import timedelta
from pathlib import Path
from typing import Any

import temporalio.client
from temporalio import runtime
from temporalio.api.workflowservice.v1 import DescribeNamespaceRequest
from temporalio.converter import DataConverter
from temporalio.service import RPCError, RPCStatusCode

from ..codecs import Codec
from ..dsl import ServerRefused, ServerUnavailable
from ..interpreters.client import Client, Limits
from ..interpreters.client.client import load_connect_config
from ..interpreters.storage import with_storage
from . import local_state
from .outcomes import Misuse
from .terminal import add_secret
lazy from ..testing.replay.check import ReplayOptions

_CLIENT_KEYWORDS = {
    *inspect.signature(temporalio.client.Client.connect).parameters,
    "limits",
    "storage",
}
_NO_CREDENTIALS: dict[str, Any] = {
    "namespace": "default",
    "api_key": None,
    "tls": False,
    "rpc_metadata": {},
}
_SECRET_HEADER = re.compile("auth|key|token|secret|password|cookie", re.IGNORECASE)
# The SDK's own text is a dump of nested errors, which may quote a header.
_REASONS = {
    "connection refused": "connection refused",
    "dns error": "unknown host",
    "certificate": "a certificate was not accepted",
    "invalidcontenttype": "it does not speak TLS, which an API key turns on",
    "unauthenticated": "the credentials were not accepted",
}


class Connection:
    """How to connect. `options` are the user's; those that no client takes are for the worker."""

    def __init__(
        self, profile: str | None, address: str | None, codec: Codec, options: Mapping[str, Any]
    ) -> None:
        self.profile, self.codec = profile, codec
        self.options = {k: v for k, v in options.items() if k in _CLIENT_KEYWORDS}
        self.worker_options = {k: v for k, v in options.items() if k not in _CLIENT_KEYWORDS}
        for name, kind in (("limits", Limits), ("data_converter", DataConverter)):
            if name in options and not isinstance(options[name], kind):
                raise Misuse(f"{name} in --options must be a {kind.__name__}")
        settings = load_connect_config(profile) | self.options
        self.address: str | None = address or settings.get("target_host")
        #: Whether any setting points to a server, be it only a namespace or a key.
        self.configured = bool(address or profile or _names_a_server(settings))
        self._namespace = settings.get("namespace", "default")
        add_secret(settings.get("api_key") or "")
        add_secret((self.address or "").rpartition("@")[0])
        for name, value in settings.get("rpc_metadata", {}).items():
            if _SECRET_HEADER.search(name) and isinstance(value, str):
                add_secret(value)
        if local_state.is_dev_server(self.address or "localhost:7233"):
            self.store_by_default_in(local_state.STORAGE)

    @property
    def has_storage(self) -> bool:
        """Whether large values have somewhere to go."""
        converter = self.options.get("data_converter")
        return bool(self.options.get("storage") or (converter and converter.external_storage))

    def store_by_default_in(self, folder: str | Path) -> None:
        """Keep large values in a folder, unless the user has chosen a place, or may have."""
        if not self.has_storage and not self.options.get("plugins"):
            self.options["storage"] = folder

    def replay_options(self) -> ReplayOptions:
        """The options, as far as replay depends on them."""
        converter = self.options.get("data_converter")
        if storage := self.options.get("storage"):
            converter = with_storage(converter or DataConverter.default, storage)
        return {
            "codec": self.codec,
            "limits": self.options.get("limits"),
            "data_converter": converter,
            "namespace": self._namespace,
        }

    def embed(self, address: str) -> None:
        """Use the embedded server, to which no other server's credentials are sent."""
        self.address = address
        self.options |= _NO_CREDENTIALS

    def other(self, profile: str) -> Connection:
        """A second server, as its profile has it. The `TEMPORAL_` variables are for the first."""
        env = {
            name: value
            for name, value in os.environ.items()
            if not name.startswith("TEMPORAL_") or name == "TEMPORAL_CONFIG_FILE"
        }
        own = {"target_host": "localhost:7233"} | load_connect_config(profile, env)
        return Connection(profile, None, self.codec, _NO_CREDENTIALS | own)

    async def open(self, *, metrics: str | None = None) -> Client:
        """A client whose namespace has answered. `metrics` is where Prometheus may scrape."""
        options = self.options
        if metrics or "runtime" not in options:
            options = options | {"runtime": _runtime(metrics)}
        try:
            client = await Client.connect(
                self.address, profile=self.profile, codec=self.codec, **options
            )
        except ServerUnavailable as error:
            cause = str(error.__cause__).lower()
            because = next((f" ({text})" for sign, text in _REASONS.items() if sign in cause), "")
            raise ServerUnavailable(f"{error}{because}") from None
        except (OSError, ValueError, TypeError, AttributeError) as error:
            raise Misuse(f"the Temporal connection settings cannot be used: {error}") from None
        with server_errors(client):
            await reach_namespace(client, seconds=10)
        return client


async def reach_namespace(client: Client, *, seconds: float) -> None:
    """Raise `RPCError` unless the client's namespace answers in time.

    gRPC's health check names no namespace, so Temporal Cloud refuses it under an API key.
    """
    request = DescribeNamespaceRequest(namespace=client.sdk.namespace)
    timeout = timedelta(seconds=seconds)
    await client.sdk.workflow_service.describe_namespace(request, timeout=timeout)


@contextlib.contextmanager
def server_errors(client: Client) -> Iterator[None]:
    """Report the server's refusal of a call made with the SDK."""
    try:
        yield
    except RPCError as error:
        kind = Misuse if error.status == RPCStatusCode.INVALID_ARGUMENT else ServerRefused
        raise kind(f"{target(client)} says: {error.message}") from None


def target(client: Client) -> str:
    """The address that a client is connected to."""
    return client.sdk.service_client.config.target_host


def _names_a_server(settings: Mapping[str, Any]) -> bool:
    return any(settings.get(each) for each in ("target_host", "namespace", "api_key", "tls"))


def _runtime(metrics: str | None) -> runtime.Runtime:
    # Left alone, the SDK's core writes its logs to standard output, in colour.
    logs = runtime.LoggingConfig(
        runtime.LoggingConfig.default.filter,
        runtime.LogForwardingConfig(logging.getLogger("temporalio.core")),
    )
    exporter = runtime.PrometheusConfig(metrics) if metrics else None
    return runtime.Runtime(telemetry=runtime.TelemetryConfig(logging=logs, metrics=exporter))
