"""Sizes count as the server sees them, after a payload codec and external storage."""

import base64

import pytest
from temporalio.api.common.v1 import Payload
from temporalio.converter import ExternalStorage, PayloadCodec, StorageDriver, StorageDriverClaim

from tests.limits.programs import staged, verdict
from tests.limits.scaled import LIMITS, SCALE, converting

live = pytest.mark.parametrize("name", ["workflow", "client"])


class Base64(PayloadCodec):
    async def encode(self, payloads):
        texts = (base64.b64encode(each.SerializeToString()) for each in payloads)
        return [Payload(metadata={"encoding": b"binary/base64"}, data=each) for each in texts]

    async def decode(self, payloads):
        return [Payload.FromString(base64.b64decode(each.data)) for each in payloads]


class Shelf(StorageDriver):
    def __init__(self):
        self.stored = []

    def name(self):
        return "shelf"

    async def store(self, context, payloads):
        first = len(self.stored)
        self.stored += [each.SerializeToString() for each in payloads]
        places = range(first, len(self.stored))
        return [StorageDriverClaim(claim_data={"place": str(each)}) for each in places]

    async def retrieve(self, context, claims):
        return [Payload.FromString(self.stored[int(each.claim_data["place"])]) for each in claims]


@live
async def test_what_a_codec_inflates_past_the_limit_is_refused(temporal_client, name):
    async with staged(converting(temporal_client, payload_codec=Base64()), name) as stage:
        for what in ("payload", "result", "child memo"):
            assert await verdict(stage, what, 1_450_000 // SCALE) == "passed", what
            assert await verdict(stage, what, 1_700_000 // SCALE) == "LimitExceeded", what


@live
async def test_what_goes_to_external_storage_may_be_larger_than_a_history(temporal_client, name):
    shelf = Shelf()
    storage = ExternalStorage(drivers=[shelf], payload_size_threshold=10_000)
    async with staged(converting(temporal_client, external_storage=storage), name) as stage:
        for what in ("payload", "result"):
            assert await verdict(stage, what, 2 * LIMITS.history_bytes) == "passed", what
    assert len(shelf.stored) == 2 + (name == "client")  # Its journal has the result too.
