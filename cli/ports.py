"""Addresses to listen on."""

import os
import socket

from .outcomes import Misuse


def listen(spelled: str, option: str) -> socket.socket:
    """A socket listening on `[HOST:]PORT`: on loopback unless told, and on any free port for 0."""
    host, _, port = spelled.rpartition(":")
    if not (port.isdecimal() and int(port) < 65_536):
        raise Misuse(f"{option} takes PORT or HOST:PORT, not {spelled!r}")
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        return socket.create_server((host.strip("[]") or "127.0.0.1", int(port)), family=family)
    except (OSError, TypeError) as error:
        number = getattr(error, "errno", None) or 0
        reason = os.strerror(number) if number > 0 else "no such host"
        raise Misuse(f"{option} cannot listen on {spelled}: {reason}") from None


def address_of(listening: socket.socket) -> str:
    """`host:port`."""
    host, port = listening.getsockname()[:2]
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def free_address(spelled: str, option: str) -> str:
    """The address, once it has proved free, for something that opens its own socket."""
    with listen(spelled, option) as listening:
        return address_of(listening)
