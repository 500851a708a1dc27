"""Forms of the types that are written as one JSON string, number, boolean or null."""

import base64
import enum
import math
from collections.abc import Callable
from datetime import UTC, date, datetime, time, timedelta, timezone
from decimal import MAX_EMAX, MAX_PREC, MIN_EMIN, Context, Decimal, Inexact, InvalidOperation
from pathlib import Path, PurePath, PurePosixPath, PureWindowsPath
from types import NoneType
from typing import Any, get_args
from uuid import UUID
from zoneinfo import ZoneInfo

import attrs
import msgspec

from .errors import Mismatch, Unsupported, expected
from .forms import Convert, Form
from .hints import spell, unproxied
from .subclasses import as_declared, as_json_scalar
from .text import dump

_NOT_FINITE = {"NaN": math.nan, "Infinity": math.inf, "-Infinity": -math.inf}
# Under the caller's context, nonsense might be read as NaN and an exponent be spelled with `e`.
_DECIMALS = Context(
    MAX_PREC, Emin=MIN_EMIN, Emax=MAX_EMAX, capitals=1, clamp=0, traps=[InvalidOperation, Inexact]
)
_SPELLINGS = {
    "date": ' like "2030-01-31"',
    "datetime": ' like "2030-01-31T09:00:00Z"',
    "time": ' like "09:00:00"',
    "timedelta": ' like "P1DT30S"',
}
_ATOMS = (NoneType, bool, int, str)
_to_text: Callable[[Any], str] = msgspec.to_builtins


def _itself(cls: type) -> Form:
    def write(value: Any) -> Any:
        return value if type(value) is cls else as_declared(value, cls)

    def read(plain: Any, _: Any = None) -> Any:
        if type(plain) is cls:
            return plain
        raise expected(spell(cls), plain)

    return Form(write, read, {cls}, {cls}, itself=cls, native=True)


def _write_float(value: Any) -> float | str:
    if type(value) is float and value - value == 0.0:  # Only a finite number less itself is zero.
        return value
    if type(value := as_json_scalar(value)) is int:
        if value.bit_length() > 1023 or float(value) != value:
            raise Mismatch("expected float, got an int that no float equals")
        return float(value)
    if type(value) is not float:
        raise expected("float", value)
    if math.isfinite(value):
        return value
    return "NaN" if math.isnan(value) else "Infinity" if value > 0 else "-Infinity"


def _read_float(plain: Any, _: Any = None) -> float:
    if type(plain) is float:
        return plain
    if type(plain) is int:
        return float(plain)
    if type(plain) is str and plain in _NOT_FINITE:
        return _NOT_FINITE[plain]
    raise expected("float", plain)


def _string(cls: type, show: Callable[[Any], str], parse: Convert, also: type = str) -> Form:
    """A class that is written as a string. `also` is another kind of JSON that `parse` takes."""
    cls = unproxied(cls)
    name, example = cls.__name__, _SPELLINGS.get(cls.__name__, "")

    def write(value: Any) -> str:
        return show(value if type(value) is cls else as_declared(value, cls))

    def read(plain: Any, _: Any = None) -> Any:
        if type(plain) is not str and type(plain) is not also:
            raise expected(f"{name} as a string", plain)
        try:
            return parse(plain)
        except ValueError, TypeError, LookupError, ArithmeticError, OSError:
            raise expected(name + example, plain) from None

    return Form(write, read, {str}, {cls})


def _standard(cls: type, show: Callable[[Any], str], parse: Convert | None = None) -> Form:
    """A class that msgspec parses. `parse` is for the spellings that msgspec does not know."""
    # Faster than `msgspec.convert`, which studies the class at every call.
    decode: Convert = msgspec.json.Decoder(unproxied(cls)).decode
    form = _string(cls, show, parse or (lambda text: decode(dump(text))))
    read_any = form.read

    def read(plain: Any, _: Any = None) -> Any:
        try:
            return decode(dump(plain))
        except ValueError:
            return read_any(plain)

    return attrs.evolve(form, read=read, native=True)


def _clock(cls: type[datetime] | type[time]) -> Convert:
    cls, has_zone = unproxied(cls), cls is datetime
    decode: Convert = msgspec.json.Decoder(cls).decode

    def parse(text: str) -> Any:
        try:
            return decode(dump(text))
        except ValueError:
            if has_zone and text.endswith("]"):
                stamp, _, key = text[:-1].partition("[")
                return in_zone(parse(stamp), ZoneInfo(key))
            # RFC 3339 has no offsets with seconds. A date alone must not pass for midnight.
            if ":" not in text:
                raise
            return cls.fromisoformat(text)

    return parse


def _parse_bytes(plain: str | list[Any]) -> bytes:
    if isinstance(plain, str):
        return base64.b64decode(plain, validate=True)
    # The SDK's own converter writes a bytes field as a list of numbers.
    return bytes(msgspec.convert(plain, list[int]))


def _show_datetime(value: datetime) -> str:
    zone = value.tzinfo
    if zone is UTC or zone is None or zone == UTC:
        return _to_text(value)
    text = value.isoformat()
    if type(zone) is timezone:
        return text
    if isinstance(zone, ZoneInfo) and zone.key:
        return f"{text}[{zone.key}]"
    if datetime.fromisoformat(text) != value:
        raise Mismatch(f"a {type(zone).__name__} would not come back equal; use a ZoneInfo")
    return text


def in_zone(moment: datetime, zone: ZoneInfo) -> datetime:
    """The same moment in `zone`, with its wall time kept if the zone agrees with it."""
    for fold in (0, 1):
        local = moment.replace(tzinfo=zone, fold=fold)
        if moment.tzinfo is None or local.utcoffset() == moment.utcoffset():
            return local
    # The zone's rules have changed since this was written, and the instant is what was meant.
    return moment.astimezone(zone)


def _show_time(value: time) -> str:
    if value.tzinfo is not None and value.utcoffset() is None:
        raise Mismatch("a time without a date can only carry a fixed offset")
    return value.isoformat()


def _decimal() -> Form:
    """A JSON number with a fraction may have lost digits on its way here, so it is refused."""
    form = _string(Decimal, _DECIMALS.to_sci_string, _DECIMALS.create_decimal, also=int)
    # msgspec would read such a number, and strings with spaces or underscores.
    form.native_text = r'"-?[0-9]++(?:\.[0-9]++)?+"'
    return form


def _path(cls: type[PurePath]) -> Form:
    return _string(type(cls()), str, cls)


SCALARS: dict[Any, Form] = {
    **{cls: _itself(cls) for cls in _ATOMS},
    float: Form(_write_float, _read_float, {float, str}, {float}, itself=float, native=True),
    bytes: _string(bytes, lambda value: base64.b64encode(value).decode(), _parse_bytes, also=list),
    Decimal: _decimal(),
    UUID: _standard(UUID, _to_text),
    unproxied(datetime): _standard(datetime, _show_datetime, _clock(datetime)),
    unproxied(date): _standard(date, _to_text),
    time: _standard(time, _show_time, _clock(time)),
    timedelta: _standard(timedelta, _to_text),
    **{cls: _path(cls) for cls in (Path, type(Path()), PurePath, PurePosixPath, PureWindowsPath)},
}


def _choice(name: str, pairs: list[tuple[Any, Any]], *, native: bool) -> Form:
    """One of a fixed list of values, each with its plain data. Keys hold the class: `True == 1`."""
    plains = {(type(value), value): plain for value, plain in pairs}
    values = {(type(plain), plain): value for value, plain in pairs}
    texts = {value: plain for value, plain in pairs if type(value) is str}
    named = {plain: value for value, plain in pairs if type(plain) is str}
    if len(values) < len(plains):
        raise Unsupported(f"two values of {name} would be written alike")
    choices = f"{name} (one of {', '.join(repr(plain) for _, plain in values)})"

    def write(value: Any) -> Any:
        try:
            return texts[value] if type(value) is str else plains[type(value), value]
        except KeyError, TypeError:
            if (scalar := as_json_scalar(value)) is value:
                raise expected(name, value) from None
        return write(scalar)

    def read(plain: Any, _: Any = None) -> Any:
        try:
            return named[plain] if type(plain) is str else values[type(plain), plain]
        except KeyError, TypeError:
            raise expected(name if name.startswith("Literal") else choices, plain) from None

    kinds = {kind for kind, _ in values}
    native = native and kinds in ({str}, {int})
    return Form(write, read, kinds, {cls for cls, _ in plains}, native=native)


def literal(hint: Any) -> Form:
    values = get_args(hint)
    pairs = []
    for value in values:
        cls = type(value)
        form = enumeration(cls) if isinstance(value, enum.Enum) else SCALARS.get(cls)
        if form is None:
            raise Unsupported(f"{spell(hint)} is not a supported type")
        pairs.append((value, form.write(value)))
    form = _choice(spell(hint), pairs, native=all(type(each) in _ATOMS for each in values))
    return attrs.evolve(form, literals=[*values, *(plain for _, plain in pairs)])


def marker(value: sentinel) -> Form:
    """A sentinel is its own type, and is written as its name."""
    return _choice(value.__name__, [(value, value.__name__)], native=False)


def enumeration(cls: type[enum.Enum]) -> Form:
    if issubclass(cls, enum.Flag):
        return _flags(cls)
    by_value = all(
        type(each.value) in _ATOMS or (type(each.value) is float and math.isfinite(each.value))
        for each in cls
    )
    pairs = [(each, each.value if by_value else each.name) for each in cls]
    # msgspec would ask `_missing_`, which turns a value that is not listed into one that is.
    lenient = any("_missing_" in vars(each) for each in cls.__mro__ if each is not enum.Enum)
    return _choice(cls.__name__, pairs, native=by_value and not lenient)


def _flags(cls: type[enum.Flag]) -> Form:
    def write(value: Any) -> Any:
        if type(value) is not cls:
            raise expected(cls.__name__, value)
        return value.value

    def read(plain: Any, _: Any = None) -> Any:
        if type(plain) is not int or type(value := cls(plain)) is not cls or value.value != plain:
            raise expected(cls.__name__, plain)
        return value

    return Form(write, read, {int}, {cls})
