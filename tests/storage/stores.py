"""Stores that a test can slow down or take away, an encrypting codec, and text to store."""

import os
import random
import threading
import uuid

import fsspec
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from fsspec.implementations.local import LocalFileSystem
from temporalio.api.common.v1 import Payload
from temporalio.converter import DataConverter, PayloadCodec, WithSerializationContext

from yieldwork.interpreters.client import Client


def text(size, seed=0):
    """Text that neither repeats nor compresses to less than half."""
    return random.Random(seed).randbytes(size // 2).hex()


def files(folder, under=""):
    return sorted(each for each in (folder / under).rglob("*") if each.is_file())


def size_of(folder):
    return sum(each.stat().st_size for each in files(folder))


async def connect(like, storage, **options):
    """A client of the same server and task queue as `like`, with this storage."""
    address = like.sdk.service_client.config.target_host
    return await Client.connect(address, task_queue=like.task_queue, storage=storage, **options)


class Switch:
    """A folder, at `url`, whose every read and write first calls `before(what, path)`."""

    def __init__(self, folder):
        self.down, self.refused, self.before = False, 0, lambda what, path: None
        self.threads = set()
        protocol, switch = f"switch{uuid.uuid4().hex}", self

        class Switched(LocalFileSystem):
            @classmethod
            def _strip_protocol(cls, path):
                return super()._strip_protocol(path.removeprefix(f"{protocol}://"))

            def _open(self, path, mode="rb", *args, **options):
                switch._check("write" if "w" in mode else "read", path)
                return super()._open(path, mode, *args, **options)

            def cat_file(self, path, *args, **options):
                switch._check("read", path)
                with open(path, "rb") as file:
                    return file.read()

            def ls(self, path, *args, **options):
                switch._check("list", path)
                return super().ls(path, *args, **options)

            def mv(self, path, to, **options):
                switch._check("move", to)
                return super().mv(path, to, **options)

        fsspec.register_implementation(protocol, Switched)
        self.url = f"{protocol}://{folder}"

    def _check(self, what, path):
        self.threads.add(threading.current_thread())
        self.before(what, path)
        if self.down:
            self.refused += 1
            raise ConnectionError("no route to the store")


class Encrypting(PayloadCodec, WithSerializationContext):
    """Authenticates its metadata and the run's id, so it notices a wrong context."""

    def __init__(self, owner=b""):
        self.owner = owner

    def with_context(self, context):
        return Encrypting((getattr(context, "workflow_id", None) or "").encode())

    async def encode(self, payloads):
        def encrypt(payload, nonce):
            data = AESGCM(bytes(32)).encrypt(nonce, payload.SerializeToString(), self.owner)
            return Payload(metadata={"encoding": b"binary/encrypted"}, data=nonce + data)

        return [encrypt(each, os.urandom(12)) for each in payloads]

    async def decode(self, payloads):
        assert all(dict(each.metadata) == {"encoding": b"binary/encrypted"} for each in payloads)
        decrypt = AESGCM(bytes(32)).decrypt
        return [Payload.FromString(decrypt(p.data[:12], p.data[12:], self.owner)) for p in payloads]


ENCRYPTED = DataConverter(payload_codec=Encrypting())
