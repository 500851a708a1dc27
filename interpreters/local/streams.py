"""Answering the readers of a run that lives in this process, as the server and a worker would."""

import msgspec

from ...codecs.failures import encode_failure
from ...dsl import RunNotFound
from ..kernel import Run
from ..protocol.events import Outcome
from ..protocol.streams import Page, ReadStream


class LocalStreams:
    """Keeps those of an id's closed runs that have items, since later runs refer to them."""

    def __init__(self) -> None:
        self._closed: dict[str, tuple[Run | None, bool]] = {}
        self._forgets = False

    def run_closed(self, run_id: str, run: Run, continued: bool) -> None:
        """Note that a run has closed, and whether its streams go on in the next."""
        self._closed[run_id] = run if run.mailbox.has_streams() else None, continued

    def keep_last(self, count: int) -> None:
        """As a new run begins, forget all but the last runs that have added items."""
        ids = [
            id for id, (run, _) in self._closed.items() if run and run.mailbox.streams.has_added()
        ]
        self._closed, self._forgets = {id: self._closed[id] for id in ids[-count:]}, True

    def read(self, effect: ReadStream, run_id: str, run: Run) -> Outcome | None:
        """The page asked for, or `None` if it must wait for news of `run`, which is the latest."""
        asked = effect.run_id or run_id
        if asked == run_id and asked not in self._closed:
            page = run.mailbox.streams.page(effect.request)
            if effect.pause and (page.closing or page.end == effect.request.offset):
                return None
        elif asked not in self._closed and self._forgets and not effect.closed:
            page = Page(asked, state="continued")  # The reader goes on with the latest.
        elif asked not in self._closed:
            return encode_failure(run.codec, RunNotFound(effect.id))
        else:
            kept, continued = self._closed[asked]
            if not effect.closed:
                page = Page(asked, state="continued" if continued else "closed")
            else:
                page = kept.mailbox.streams.page(effect.request) if kept else Page(asked)
        return msgspec.json.encode(page)
