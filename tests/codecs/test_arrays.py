import base64
import dataclasses
import subprocess
import sys

import numpy as np
import numpy.typing as npt
import pandas as pd
import pyarrow as pa
import pytest

from yieldwork.codecs import Codec
from yieldwork.dsl.failures import CodecError


def again(value, hint=None, codec=None):
    codec, hint = codec or Codec(), hint or type(value)
    return codec.decode(codec.encode(value, hint), hint)


@pytest.mark.parametrize(
    "array",
    [
        np.arange(6.0).reshape(2, 3).T,
        np.array(True),
        np.zeros((0, 3), ">i2"),
        np.array([np.nan, 1j]),
        np.array(["é", "ab"]),
        np.array(["2026-01-02"], "datetime64[D]"),
    ],
    ids=lambda array: array.dtype.str,
)
@pytest.mark.parametrize("hint", [np.ndarray, npt.NDArray, np.ndarray | str | None], ids=str)
def test_an_array_keeps_its_dtype_shape_and_items(array, hint):
    found = again(array, hint)
    np.testing.assert_array_equal(found, array, strict=True)
    assert found.flags.writeable


def test_an_arrays_stored_form():
    data = Codec().encode(np.array([[1, 2]], "<i2"), npt.NDArray[np.integer])
    assert data == b'{"dtype":"<i2","shape":[1,2],"data":"AQACAA=="}'
    with pytest.raises(CodecError, match="expected an array of float64, got one of int16"):
        Codec().decode(data, npt.NDArray[np.float64])


@pytest.mark.parametrize(
    ("hint", "value"),
    [
        (npt.NDArray[np.float64], np.arange(2)),
        (np.ndarray, np.array([object()])),
        (np.ndarray, np.ma.array([1], mask=[True])),
        (pd.DataFrame, pd.DataFrame({"a": [object()]})),
        (pd.DataFrame, pd.DataFrame({"a": pd.Series([1, 2], dtype=object)})),
        (pa.Table, pa.table({"a": pa.nulls(10**7)})),
    ],
)
def test_what_would_not_come_back_is_refused(hint, value):
    with pytest.raises(CodecError):
        Codec().encode(value, hint)


@pytest.mark.parametrize(
    "data",
    [
        b'{"dtype":"|O","shape":[1],"data":"AAAAAAAAAAA="}',
        b'{"dtype":"<f8","shape":[1000000000000],"data":"AAAAAAAAAAA="}',
        b'{"dtype":"<f8","shape":[-1],"data":"AAAAAAAAAAA="}',
    ],
)
def test_an_array_that_is_not_what_it_says_is_refused(data):
    with pytest.raises(CodecError):
        Codec().decode(data, np.ndarray)


def test_a_table_is_written_alike_however_it_is_chunked():
    whole = pa.table({"a": [1, None], "s": [["x"], []]})
    chunked = pa.concat_tables([whole[:1], whole[1:]])
    assert again(chunked).equals(whole)
    assert Codec().encode(chunked, pa.Table) == Codec().encode(whole, pa.Table)


def test_frames_and_series_keep_their_index_and_dtypes():
    index = pd.date_range("2026-01-02", periods=2, tz="Europe/Paris", name="at")
    columns = {"a": [1.5, None], "s": ["x", "y"], "c": pd.Categorical(["u", "u"])}
    frame = pd.DataFrame({**columns, "n": pd.array([1, None], "Int64")}, index)
    pd.testing.assert_frame_equal(found := again(frame), frame, check_freq=False)
    found.iloc[0, 0] = 2.5
    for series in (frame["n"], pd.Series([1, 2])):
        pd.testing.assert_series_equal(again(series), series, check_freq=False)


@dataclasses.dataclass
class Embedding:
    vector: npt.NDArray[np.float64]

    def __post_init__(self):
        assert self.vector.ndim == 1


@pytest.mark.parametrize("hooked", [False, True])
def test_an_array_in_a_record_that_runs_code(hooked):
    codec, value = Codec(), Embedding(np.arange(2.0))
    stored = base64.b64encode(value.vector.tobytes())
    if hooked:
        codec.register_unstructure_hook(np.ndarray, np.ndarray.tolist)
        codec.register_structure_hook(np.ndarray, lambda items, _: np.array(items))
    assert (b"[0.0,1.0]" if hooked else stored) in codec.encode(value, Embedding)
    assert again(value, codec=codec).vector.tolist() == [0.0, 1.0]


def test_no_library_is_loaded_for_types_that_do_not_name_it():
    script = (
        "import sys, contextlib, yieldwork.codecs as c\n"
        "for value, hint in ({'a': [1.0]}, dict[str, object]), (1j, float), (1j, complex):\n"
        "    with contextlib.suppress(Exception): print(c.Codec().encode(value, hint))\n"
        "print({'numpy', 'pandas', 'pyarrow', 'pydantic', 'google.protobuf'} & {*sys.modules})"
    )
    output = subprocess.check_output([sys.executable, "-c", script], text=True)
    assert output.splitlines() == ["b'{\"a\":[1.0]}'", "set()"]
