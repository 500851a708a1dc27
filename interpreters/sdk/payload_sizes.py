"""Finding what a client's payload codec and external storage do to the size of a payload.

Workflow code cannot call a codec, so its effect is measured once, on samples.
"""

import logging
import random

from temporalio.client import Client
from temporalio.converter import WorkflowSerializationContext

from ...codecs.payloads import to_payload
from ..protocol.limits import PayloadEncoding

_LOG = logging.getLogger("yieldwork")
_SMALL, _LARGE = 1_000, 101_000


async def measure_encoding(client: Client, encoding: PayloadEncoding) -> None:
    """Fill in `encoding`, unless that has been done or the client changes no payload."""
    converter = client.data_converter
    if encoding.measured or not (converter.payload_codec or converter.external_storage):
        return
    context = WorkflowSerializationContext(client.namespace, "yieldwork.measure")
    if codec := converter.with_context(context).payload_codec:
        noise = [random.Random(0).randbytes(size) for size in (_SMALL, _LARGE)]
        samples = map(to_payload, [*noise, b"0" * _LARGE])
        try:
            small, large, repeats = [
                sum(p.ByteSize() for p in await codec.encode([each])) for each in samples
            ]
        except Exception:
            return _LOG.warning("the payload codec could not encode a sample", exc_info=True)
        encoding.ratio = max((large - small) / (_LARGE - _SMALL), 1)
        encoding.overhead = max(round(small - _SMALL * encoding.ratio), 0)
        encoding.compresses = repeats < _LARGE
    storage = converter.external_storage
    # A selector may keep any payload in history, so with one all are taken to stay there.
    if storage and storage.driver_selector is None:
        encoding.stored_from = storage.payload_size_threshold
    encoding.measured = True
