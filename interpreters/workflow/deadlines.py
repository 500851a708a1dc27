"""When the server will time an attempt out, by the worker's clock."""

import math

from temporalio import activity

# Clocks drift and are set, so a measurement is not trusted for longer than this.
_TRUSTED_SECONDS = 60
# Even the fastest attempt took some time to arrive, so all are stopped a little early: by this
# share of their time, up to this many seconds.
_MARGIN_SHARE, _MARGIN_SECONDS = 0.05, 0.25


class ServerClock:
    """Relates the server's clock to the event loop's, without assuming that the two agree.

    The attempt that reached this worker fastest gives the offset. One that took longer, such as in
    a slow payload codec, has that much less time left.
    """

    def __init__(self) -> None:
        self._offset, self._measured = math.inf, -math.inf

    def deadline(self, info: activity.Info, now: float) -> float | None:
        """The loop's time at which to stop an attempt that arrived `now`, if it has a timeout."""
        started = info.started_time.timestamp()
        allowed = math.inf
        if info.start_to_close_timeout:
            allowed = info.start_to_close_timeout.total_seconds()
        if info.schedule_to_close_timeout and started > 0:
            spent = max(started - info.scheduled_time.timestamp(), 0)
            allowed = min(allowed, info.schedule_to_close_timeout.total_seconds() - spent)
        stale = now - self._measured > _TRUSTED_SECONDS
        if stale or started <= 0 or now - started <= self._offset:
            self._offset, self._measured = now - started, now
        allowed -= min(allowed * _MARGIN_SHARE, _MARGIN_SECONDS)
        return None if allowed == math.inf else started + self._offset + allowed
