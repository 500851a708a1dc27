"""Temporal's cron lines, for runs and schedules that have no server to read them."""

import re
from collections.abc import Iterator
from datetime import UTC, date, datetime, time, timedelta, tzinfo
from zoneinfo import ZoneInfo

from ...dsl import ServerRefused

_SHORTHANDS = {
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
    "@monthly": "0 0 1 * *",
    "@weekly": "0 0 * * 0",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@hourly": "0 * * * *",
}
_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_WEEKDAYS = ("sun", "mon", "tue", "wed", "thu", "fri", "sat")
_UNITS = {"s": 1, "m": 60, "h": 3_600, "d": 86_400}
_LAST_YEAR = 2100


def next_multiple(after: datetime, every: timedelta, offset: timedelta = timedelta()) -> datetime:
    """The next time that is a whole number of intervals from the Unix epoch plus `offset`."""
    origin = datetime.fromtimestamp(0, UTC) + offset
    return origin + ((after - origin) // every + 1) * every


def _values(field: str, first: int, last: int, names: tuple[str, ...] = ()) -> list[int]:
    def number(word: str) -> int:
        return int(word) if word.isdigit() else names.index(word[:3].lower()) + first

    found: set[int] = set()
    for part in field.split(","):
        span, _, step = part.partition("/")
        start, _, end = span.partition("-")
        if span in ("*", "?"):
            low, high = first, last
        else:
            low = number(start)
            high = number(end) if end else last if step else low
        if not first <= low <= high <= last:
            raise ValueError(f"{part} is not within {first}-{last}")
        found.update(range(low, high + 1, int(step or 1)))
    return sorted(found)


def _duration(text: str) -> timedelta:
    if not re.fullmatch(r"([\d.]+[smhd])+", text):
        raise ValueError(f"{text} is no duration")
    parts = re.findall(r"([\d.]+)(.)", text)
    return timedelta(seconds=sum(float(count) * _UNITS[unit] for count, unit in parts))


class Cron:
    """One cron line. The server reads a schedule's and a start's by slightly different rules."""

    _every: timedelta | None = None

    def __init__(self, line: str, zone: str | None = None, *, of_schedule: bool) -> None:
        self._of_schedule = of_schedule
        try:
            self._parse(line.partition("#")[0].split(), zone)
        except (ValueError, LookupError) as error:
            raise ServerRefused(f"invalid cron line {line!r}: {error}") from None

    def _parse(self, words: list[str], zone: str | None) -> None:
        if words[0].startswith(("CRON_TZ=", "TZ=")):
            zone = words.pop(0).partition("=")[2]
        self._zone: tzinfo = ZoneInfo(zone) if zone else UTC
        if words[0] == "@every":
            every, _, offset = words[1].partition("/")
            self._every, self._offset = _duration(every), _duration(offset or "0s")
            if self._every < timedelta(seconds=1):
                raise ValueError("the interval is under a second")
            return
        words = _SHORTHANDS.get(" ".join(words), " ".join(words)).split()
        if len(words) not in ((5, 6, 7) if self._of_schedule else (5,)):
            raise ValueError(f"it has {len(words)} fields")
        padded = words if len(words) == 7 else ["0", *words, "*"][:7]
        second, minute, hour, day, month, weekday, year = padded
        self._seconds, self._minutes = _values(second, 0, 59), _values(minute, 0, 59)
        self._hours, self._days = _values(hour, 0, 23), _values(day, 1, 31)
        self._months, self._years = _values(month, 1, 12, _MONTHS), _values(year, 1970, _LAST_YEAR)
        self._weekdays = {each % 7 for each in _values(weekday, 0, 7, _WEEKDAYS)}
        # A start's line that names both kinds of day takes either, as Unix does.
        self._either_day = not self._of_schedule and {day, weekday}.isdisjoint("*?")

    def next_after(self, after: datetime) -> datetime | None:
        """The first time later than `after` that the line matches, if there is one."""
        if self._every and self._of_schedule:
            return next_multiple(after, self._every, self._offset)
        if self._every:
            return after.replace(microsecond=0) + self._every
        local = after.astimezone(self._zone)
        day = local.date()
        while day.year <= _LAST_YEAR:
            if self._matches(day):
                # The hour before may come again, when the clocks go back.
                from_hour = local.hour - 1 if day == local.date() else 0
                if later := [each for each in self._times(day, from_hour) if each > after]:
                    return min(later)
            day += timedelta(days=1)
        return None

    def _matches(self, day: date) -> bool:
        days = day.day in self._days, day.isoweekday() % 7 in self._weekdays
        in_season = day.month in self._months and day.year in self._years
        return in_season and (any(days) if self._either_day else all(days))

    def _times(self, day: date, from_hour: int) -> Iterator[datetime]:
        """A day's next few times. One that the clocks skip never comes, and one may come twice."""
        for hour in [each for each in self._hours if each >= from_hour][:4]:
            for minute in self._minutes:
                for second in self._seconds:
                    for fold in (0, 1):
                        wall = datetime.combine(day, time(hour, minute, second, fold=fold))
                        moment = wall.replace(tzinfo=self._zone).astimezone(UTC)
                        if moment.astimezone(self._zone).replace(tzinfo=None) == wall:
                            yield moment
