"""The stored format, and what a store that was tampered with gives."""

import json
import shutil
from compression import zstd
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from temporalio.api.common.v1 import Payload
from temporalio.converter import DataConverter, ExternalStorage

from tests.limits.test_encodings import Shelf
from tests.storage.stores import connect, files, size_of, text
from yieldwork.codecs import Codec
from yieldwork.dsl import Ref, ServerUnavailable, StoredValueError, UsageError
from yieldwork.interpreters.protocol.stored_keys import key_of
from yieldwork.interpreters.storage import Storage, values, with_refs, with_storage

#: Written by the first release with storage. Every later one must read it, so never rewrite it.
SAMPLE = Path(__file__).with_name("sample_v1")


def payload(data):
    return Payload(metadata={"encoding": b"json/plain"}, data=data.encode())


def opened(location):
    storage = Storage(location)
    storage.create()
    storage.write("namespaces/test", b'{"name":"default"}')
    return storage


@pytest.fixture
def storage(tmp_path):
    return opened(tmp_path / "store")


async def test_the_stored_sample_is_still_read(tmp_path):
    converter = with_storage(DataConverter.default, shutil.copytree(SAMPLE, tmp_path / "copy"))
    reference = Payload.FromString((SAMPLE / "reference.binpb").read_bytes())
    assert await converter.decode([reference]) == ["a line of text\n" * 30_000]
    ref = with_refs(Codec(), converter, "default").decode(
        (SAMPLE / "ref.json").read_bytes(), Ref[list[int]]
    )
    assert await ref.load_async() == [1, 2, 3]


@pytest.mark.parametrize("place", [0, 1_500_000, 3_000_000], ids=["start", "middle", "end"])
def test_a_value_that_mostly_repeats_another_stores_little_more(storage, tmp_path, place):
    first = text(3_000_000)
    second = first[:place] + text(40_000, 1) + first[place:]
    values.write(storage, payload(first))
    before = size_of(tmp_path)
    key = values.write(storage, payload(second))
    assert size_of(tmp_path) - before < before / 10
    assert values.read(storage, key) == payload(second)


@pytest.mark.parametrize("folder", ["values", "chunks"])
@pytest.mark.parametrize(
    ("damage", "problem"),
    [
        (Path.unlink, "is missing"),
        (lambda path: path.write_bytes(b""), "has been altered"),
        (lambda path: path.write_bytes(path.read_bytes()[:-20]), "has been altered"),
        (lambda path: path.write_bytes(zstd.compress(bytes(10**7))), "has been altered"),
    ],
    ids=["deleted", "emptied", "cut", "replaced"],
)
def test_damage_is_named_and_storing_again_mends_it(storage, tmp_path, folder, damage, problem):
    value = payload(text(1_000))
    key = values.write(storage, value)
    damage(*files(tmp_path / "store", folder))
    with pytest.raises(StoredValueError, match=f"the stored value {key} {problem}"):
        values.read(storage, key)
    assert values.read(storage, values.write(storage, value)) == value


@pytest.mark.parametrize(
    "name", ["../../secret", "{folder}/secret", "{key}/../../../secret", "*", ""]
)
def test_a_name_from_a_payload_or_a_manifest_reaches_no_other_file(switch, tmp_path, name):
    storage = opened(f"{switch.url}/store")
    (tmp_path / "secret").write_bytes(zstd.compress(b"secret"))
    name = name.format(folder=tmp_path, key=values.write(storage, payload("a")))
    forged = json.dumps({"metadata": {}, "chunks": [[name, 6]], "refs": [], "nonce": ""}).encode()
    storage.write(f"values/{key_of(forged, 0)}", forged)
    touched = []
    switch.before = lambda what, path: touched.append(path)
    for key in (name, key_of(forged, 0)):
        with pytest.raises(StoredValueError):
            values.read(storage, key)
    assert touched == [f"{tmp_path}/store/values/{key_of(forged, 0)}"]


def test_a_file_appears_whole_or_not_at_all(switch, tmp_path):
    storage, value = opened(switch.url), payload(text(1_000))

    def interrupt(what, path):
        switch.down = what == "move" and "/chunks/" in path

    switch.before = interrupt
    with pytest.raises(ServerUnavailable):
        values.write(storage, value)
    assert files(tmp_path, "partial") and not files(tmp_path, "chunks")


def test_writers_of_one_value_do_not_disturb_each_other(storage):
    value = payload(text(500_000))
    with ThreadPoolExecutor(4) as threads:
        found = threads.map(lambda _: values.read(storage, values.write(storage, value)), range(8))
        assert all(each == value for each in found)


def test_a_folder_that_has_gone_is_an_outage_and_is_not_made_again(storage, tmp_path):
    key = values.write(storage, payload("a"))
    (tmp_path / "store").rename(tmp_path / "unmounted")
    for use, argument in ((values.read, key), (values.write, payload("b"))):
        with pytest.raises(ServerUnavailable, match=f"the storage {tmp_path}/store is unavailable"):
            use(storage, argument)
    assert not (tmp_path / "store").exists()


async def test_a_storage_that_cannot_work_is_refused_at_once(temporal_client, tmp_path):
    (tmp_path / "file").touch()
    own = {"data_converter": DataConverter(external_storage=ExternalStorage([Shelf()]))}
    for location, options, problem in (
        ("", {}, "takes a folder or an fsspec URL"),
        (True, {}, "takes a folder or an fsspec URL"),
        (tmp_path / "file", {}, "is a file"),
        ("nonsense://me:secret@host/path?key=secret", {}, "nonsense://host/path cannot be used"),
        (tmp_path, own, "has external storage already"),
    ):
        with pytest.raises(UsageError, match=problem):
            await connect(temporal_client, location, **options)
    await connect(temporal_client, tmp_path / "unused")
    assert not (tmp_path / "unused").exists()
