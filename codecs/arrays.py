"""Forms of numpy arrays, Arrow tables and pandas frames. None of them uses pickle.

A library is imported only here, once an annotation has named one of its classes.
"""

import re
from collections.abc import Callable
from typing import Any, get_args

lazy import numpy
lazy import pandas
lazy import pyarrow

from .errors import MISSING, Mismatch, Unsupported, expected
from .forms import Form
from .hints import origin_of, spell
from .scalars import SCALARS

_BYTES = SCALARS[bytes]
_KEYS = ("dtype", "shape", "data")
# Booleans, numbers, times and fixed-width text. Any other dtype holds pointers or has fields.
_DTYPE = re.compile(r"[<>|][biufcSU][1-9]\d{0,8}|[<>][mM]8(\[\d{0,9}[a-zA-Z]{1,2}\])?")
# A column of nulls takes no bytes at all, so a few could ask for any amount of memory.
_FREE_CELLS = 1_000_000
_UNNAMED = "__unnamed__"


def form_of(hint: Any) -> Form | None:
    """The form of one of these libraries' classes, or None for any other."""
    cls = origin_of(hint)
    make = _FORMS.get((cls.__module__.partition(".")[0], cls.__name__))
    try:
        return make(hint) if make else None
    except ImportError as error:
        raise Unsupported(f"{spell(hint)} needs {error.name} to be installed") from None


def _ndarray(hint: Any) -> Form:
    declared = [each for dtype in get_args(hint)[1:] for each in get_args(dtype)]
    scalar = origin_of(declared[0]) if declared else None
    is_typed = isinstance(scalar, type) and issubclass(scalar, numpy.generic)

    def check(dtype: Any) -> None:
        if is_typed and not numpy.issubdtype(dtype, scalar):
            raise Mismatch(f"expected an array of {spell(scalar)}, got one of {dtype}")

    def write(value: Any) -> Any:
        if type(value) is not numpy.ndarray:
            raise expected("ndarray", value)
        if not _DTYPE.fullmatch(value.dtype.str):
            raise Mismatch(f"an array of {value.dtype} cannot be written")
        check(value.dtype)
        parts = value.dtype.str, list(value.shape), _BYTES.write(value.tobytes())
        return dict(zip(_KEYS, parts, strict=True))

    def read(plain: Any, _: Any = None) -> Any:
        if type(plain) is not dict:
            raise expected("an object for ndarray", plain)
        if missing := [key for key in _KEYS if key not in plain]:
            raise Mismatch(MISSING, f".{missing[0]}")
        text, shape, data = (plain[key] for key in _KEYS)
        if type(text) is not str or not _DTYPE.fullmatch(text):
            raise Mismatch(expected('a dtype like "<f8"', text).problem, ".dtype")
        check(dtype := numpy.dtype(text))
        if type(shape) is not list or not all(type(n) is int and n >= 0 for n in shape):
            raise Mismatch(expected("a list of sizes", shape).problem, ".shape")
        # From a bytearray, so that it can be written to, as the original could.
        return numpy.frombuffer(bytearray(_BYTES.read(data)), dtype).reshape(shape)

    return Form(write, read, {dict}, {numpy.ndarray}, fields=_KEYS)


def _table(hint: Any) -> Form:
    """Arrow's IPC stream, in base64."""
    cls = pyarrow.Table

    def write(value: Any) -> Any:
        if type(value) is not cls:
            raise expected("Table", value)
        sink = pyarrow.BufferOutputStream()
        with pyarrow.ipc.new_stream(sink, value.schema) as stream:
            stream.write_table(value.combine_chunks())
        _check_size(value, len(data := sink.getvalue().to_pybytes()))
        return _BYTES.write(data)

    def read(plain: Any, _: Any = None) -> Any:
        data, options = _BYTES.read(plain), pyarrow.ipc.IpcReadOptions(use_threads=False)
        table = pyarrow.ipc.open_stream(data, options=options).read_all()
        _check_size(table, len(data))
        table.validate(full=True)  # Otherwise a damaged offset is followed out of its buffer.
        return table

    return Form(write, read, {str}, {cls})


def _check_size(table: Any, size: int) -> None:
    if table.num_rows * max(table.num_columns, 1) > 8 * size + _FREE_CELLS:
        raise Mismatch(f"a table of {size:,} bytes cannot have {table.num_rows:,} rows")


def _pandas(hint: Any) -> Form:
    """A frame is written as the Arrow table that holds it, and a series as a frame."""
    cls, table = origin_of(hint), _table(pyarrow.Table)
    is_series = cls is pandas.Series
    compare = pandas.testing.assert_series_equal if is_series else pandas.testing.assert_frame_equal

    def write(value: Any) -> Any:
        if type(value) is not cls:
            raise expected(cls.__name__, value)
        frame = (
            value.to_frame(_UNNAMED if value.name is None else value.name) if is_series else value
        )
        plain = table.write(pyarrow.Table.from_pandas(frame, nthreads=1))
        try:
            compare(read(plain), value, check_exact=True, check_freq=False)
        except AssertionError as error:
            reason = " ".join(str(error).split())[:200]
            raise Mismatch(f"this {cls.__name__} would not come back equal ({reason})") from None
        return plain

    def read(plain: Any, _: Any = None) -> Any:
        frame = table.read(plain).to_pandas(use_threads=False).copy()
        if not is_series:
            return frame
        [name] = frame.columns
        return frame[name].rename(None if name == _UNNAMED else name)

    return Form(write, read, {str}, {cls})


_FORMS: dict[tuple[str, str], Callable[[Any], Form]] = {
    ("numpy", "ndarray"): _ndarray,
    ("pyarrow", "Table"): _table,
    ("pandas", "DataFrame"): _pandas,
    ("pandas", "Series"): _pandas,
}
