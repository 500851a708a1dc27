"""An S3 URL, against a local S3 server."""

import pytest
import s3fs
from moto.server import ThreadedMotoServer

from tests.drivers import eventually
from tests.storage.stores import connect, text
from tests.storage.test_format import payload
from yieldwork.dsl import Activity, Program, Ref, ServerUnavailable, StoredValueError, workflow
from yieldwork.interpreters.client import Client, Storage
from yieldwork.interpreters.sdk.dev_server import start_server
from yieldwork.interpreters.storage import values
from yieldwork.interpreters.workflow import Worker


@pytest.fixture
def options(monkeypatch, tmp_path):
    """What s3fs needs to reach the local server, and nothing else."""
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.delenv("AWS_PROFILE", raising=False)
    for name in ("AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE"):
        monkeypatch.setenv(name, str(tmp_path / "none"))
    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    yield {
        "endpoint_url": "http://{}:{}".format(*server.get_host_and_port()),
        "key": "dummy",
        "secret": "dummy",
        "client_kwargs": {"region_name": "eu-west-1"},
        "config_kwargs": {"proxies": {}},
    }
    server.stop()


def upper(value: str) -> Ref[str]:
    return Ref.of(value.upper())


@workflow
def shout(value: str) -> Program[Ref[str]]:
    return (yield from Activity(upper, value))


async def test_values_are_stored_shared_checked_and_pruned(options):
    bucket, value = s3fs.S3FileSystem(use_listings_cache=False, **options), text(300_000)
    bucket.mkdir("bucket")
    storage = Storage("s3://bucket/some/prefix", **options)
    async with await start_server() as server:
        client = await connect(Client(server.client), storage)
        async with Worker(client, workflows=[shout], activities=[upper]):
            result = await client.execute(shout, value)
        assert await result.load_async() == value.upper()

        before = bucket.find("bucket")
        assert all(each.startswith("bucket/some/prefix/") for each in before)
        unused = values.write(storage, payload(f'"{value}{text(100_000, 1)}"'))
        added = len(bucket.find("bucket")) - len(before)
        assert 1 < added <= len(values.read_manifest(storage, unused).chunks) - 1
        await eventually(client.count)
        assert (await client.prune_storage(older_than=0)).deleted == [unused]
        assert bucket.find("bucket") == before

    key = result.claim.data["key"]
    bucket.pipe_file(f"bucket/some/prefix/values/{key}", b"{}")
    with pytest.raises(StoredValueError, match=f"{key} has been altered"):
        await result.load_async()
    bucket.rm_file(f"bucket/some/prefix/values/{key}")
    with pytest.raises(StoredValueError, match=f"{key} is missing from s3://bucket/some/prefix"):
        await result.load_async()

    absent = Storage("s3://no-bucket", **options)
    for use, argument in ((values.read, key), (values.write, payload("a"))):
        with pytest.raises(ServerUnavailable, match="s3://no-bucket is unavailable"):
            use(absent, argument)
