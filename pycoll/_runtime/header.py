"""What a receiver must be told before the data: an array's dtype and shape, or a lone value.

A header is a run of words. The first holds its form, a code, a number of dimensions, an axis,
whether the data is mapped, and its own length. For an array, the shape follows, then any counts,
then a pickle of its dtype and labels, unless the code says all. For a scalar, two words of value
follow, and for any other value its pickle.
"""

from __future__ import annotations

import pickle
from typing import Any

import numpy as np

from pycoll._util import dtypes, system
from pycoll._util import ndarrays as nd
from pycoll._util.labels import Labels
from pycoll._util.ndarrays import Array, DType, Words
from pycoll.transport import pickled
from pycoll.transport.pickled import Pickled

# Forms. The last is followed by a length to report and any table: the pickle comes as the data.
ARRAY, SPLIT_ARRAY, SCALAR, VALUE, PICKLED_DATA = 1, 2, 3, 4, 5
SHORT_WORDS = 4  # what a cell carries
# Codes of scalars. A NumPy scalar's is its dtype's, and a dtype that has none is `_OTHER`.
_BOOL, _INT, _FLOAT, _COMPLEX, _PAIR, _OTHER = 100, 101, 102, 103, 104, 255
_MARK = int.from_bytes(b"\x7fpycoll\x7f")  # no format of pickle starts like this
_MAPPED = 1 << 31
_MOST_WORDS = 65  # of the header of an array of numbers
_DTYPES = [np.dtype(kind) for kind in (bool, np.int64, float, complex)]

_CACHED_DTYPES = 256
_pickles: dict[object, bytes] = {}
_known: dict[bytes, tuple[DType, Labels | None]] = {}
_anywhere = nd.zero_words(2)
_dumps, _loads = pickle.dumps, pickle.loads


def store_scalar(x: Any, into: Words, first: int) -> int:
    """Put a number, or a pair of integers, into two words. Returns its code, or -1."""
    if type(x) is float:
        into[first], into[first + 1] = nd.bits_of(x), 0
        return _FLOAT
    if type(x) is bool or _fits_word(x):
        into[first], into[first + 1] = x, 0
        return _INT if type(x) is int else _BOOL
    if type(x) is complex:
        into[first], into[first + 1] = nd.bits_of(x.real), nd.bits_of(x.imag)
        return _COMPLEX
    if type(x) is tuple and len(x) == 2 and _fits_word(x[0]) and _fits_word(x[1]):
        into[first], into[first + 1] = x
        return _PAIR
    return nd.store_scalar(x, into, first) if nd.is_scalar(x) else -1


def _fits_word(x: Any) -> bool:
    return type(x) is int and (system.whole_number(x) >= 0 or x.bit_length() < 64)


def fits_record(x: Any) -> bool:
    return store_scalar(x, nd.words(_anywhere, 0), 0) >= 0


def load_scalar(code: int, source: Words, first: int) -> Any:
    if code == _FLOAT:
        return nd.float_of(source[first])
    if code == _INT:
        return source[first]
    if code == _BOOL:
        return source[first] != 0
    if code == _COMPLEX:
        return complex(nd.float_of(source[first]), nd.float_of(source[first + 1]))
    if code == _PAIR:
        return source[first], source[first + 1]
    return nd.load_scalar(code, source, first)


def numpy_dtype(code: int) -> DType | None:
    """The dtype for a scalar's code, or `None` for one of Python's numbers."""
    return None if code >= _BOOL else nd.dtype_of(code)


def _dtype_of_scalar(code: int) -> DType:
    return _DTYPES[code - _BOOL] if code >= _BOOL else nd.dtype_of(code)


def stack_scalars(records: Words, count: int) -> Array:
    """Records of one and the same code, and two words of value, as a vector."""
    code = records[0]
    stacked = nd.vector(_dtype_of_scalar(code), count)
    for index in range(count):
        if code == _BOOL:
            nd.octets(stacked)[index] = records[3 * index + 1]
        else:
            nd.put_item(stacked, index, records, 3 * index + 1)
    return stacked


def _pickle_of(dtype: DType) -> bytes:
    key = dtypes.key_of(dtype)
    data = _pickles.get(key)
    if data is None:
        if len(_pickles) >= _CACHED_DTYPES:
            _pickles.clear()
        data = _pickles[key] = _dumps((dtype, None), 5)
    return data


def _unpickled(data: bytes) -> tuple[DType, Labels | None]:
    """The dtype is shared, so no array may be given it: see `nd.unshared`."""
    found = _known.get(data)
    if found is None:
        if len(_known) >= _CACHED_DTYPES:
            _known.clear()
        found = _known[data] = _loads(data)
    return found


def _first_word(form: int, code: int, ndim: int, axis: int, count: int) -> int:
    return form | code << 8 | ndim << 16 | axis << 24 | count << 32


def pack(array: Array, is_scalar: bool) -> Pickled:
    """In place of a pickle: a mark, the header of a packed array of numbers, and its bytes."""
    ndim = nd.ndim(array)
    head, code = nd.zero_words(2 + ndim), nd.code_of(nd.dtype(array))
    words = nd.words(head, 0)
    words[0], words[1] = _MARK, _first_word(SCALAR if is_scalar else ARRAY, code, ndim, 0, 1 + ndim)
    for axis in range(ndim):
        words[2 + axis] = nd.dims(array)[axis]
    if nd.nbytes(array) < pickled.OUT_OF_BAND_NBYTES:
        return pickled.of(nd.join(words, 2 + ndim, array), None)
    packed = pickled.of(nd.join(words, 2 + ndim, None), None)
    packed.add(nd.span(array, 0, nd.nbytes(array)))
    return packed


def unpack(packed: Pickled) -> Any:
    data = packed.data
    nbytes = nd.nbytes(data)
    if nbytes < 16 or nd.octets(data)[0] != _MARK & 255:
        return None
    head = nd.zero_words(min(nbytes // 8, 1 + _MOST_WORDS))  # since `data` need not be aligned
    nd.copy_bytes(head, data, 0)
    words = nd.words(head, 0)
    if words[0] != _MARK:
        return None
    form, code, ndim = words[1] & 255, words[1] >> 8 & 255, words[1] >> 16 & 255
    if packed.room is not None:
        return np.ndarray(head[2 : 2 + ndim].tolist(), nd.dtype_of(code), packed.room[0])
    array = nd.empty(nd.dtype_of(code), ndim, nd.words(head, 2))
    nd.copy_bytes(array, data, 8 * (2 + ndim))
    return array[()] if form == SCALAR else array


class Header:
    """`size` is the number of ranks, and so of counts."""

    def __init__(self, size: int) -> None:
        self._size, self._capacity = size, 2 * SHORT_WORDS
        self.memory = nd.zero_words(self._capacity)
        self._point()
        self.form = self.code = self.ndim = self.axis = self.count = 0
        self.is_mapped = False
        self.dtype: Any = None
        self._coded_dtype: Any = None
        self._coded_names: list[Any] | None = None
        self._labels: Labels | None = None
        self._dtype_pickle = self._last_pickle = b""

    def _point(self) -> None:
        self.words, self.dims = nd.words(self.memory, 0), nd.words(self.memory, 1)

    def _begin(self, form: int, code: int, ndim: int, axis: int, count: int) -> None:
        self.words[0] = _first_word(form, code, ndim, axis, count)
        self.open()

    def open(self) -> None:
        """Read the first word, and make room for the rest."""
        first = self.words[0]
        self.form, self.code, self.ndim = first & 255, first >> 8 & 255, first >> 16 & 255
        self.axis, self.count = first >> 24 & 127, first >> 32
        self.is_mapped = first & _MAPPED != 0
        if self.count > self._capacity:
            memory = nd.zero_words(self.count)
            memory[:SHORT_WORDS] = self.memory[:SHORT_WORDS]
            self.memory, self._capacity = memory, self.count
            self._point()

    def _end_with(self, data: bytes, at: int) -> None:
        self.words[self.count - 1] = 0
        nd.write_bytes(self.words, at, data)

    def describe(
        self, array: Array, axis: int, counts: list[int] | None, labels: Labels | None
    ) -> None:
        self.dtype, ndim, dims = nd.dtype(array), nd.ndim(array), nd.dims(array)
        form = ARRAY if counts is None else SPLIT_ARRAY
        end = 1 + ndim + (0 if counts is None else self._size)
        code = nd.code_of(self.dtype)
        if code >= 0 and labels is None:
            self._begin(form, code, ndim, axis, end)
        else:
            data = self._pickled_dtype() if labels is None else _dumps((self.dtype, labels), 5)
            self._begin(form, _OTHER, ndim, axis, end + (len(data) + 7) // 8)
            self._end_with(data, end)
            self._labels = labels
        for index in range(ndim):
            self.dims[index] = dims[index]
        if counts is not None:
            for index in range(self._size):
                self.dims[ndim + index] = counts[index]

    def note_mapped(self) -> None:
        self.words[0] |= _MAPPED
        self.is_mapped = True

    def _pickled_dtype(self) -> bytes:
        names = self._coded_names
        if self.dtype is not self._coded_dtype or (names and not dtypes.are_unchanged(names)):
            self._dtype_pickle = _pickle_of(self.dtype)
            self._coded_dtype, self._coded_names = self.dtype, dtypes.names_in(self.dtype)
        return self._dtype_pickle

    def hold(self, value: Any) -> None:
        code = store_scalar(value, self.words, 1)
        if code >= 0:
            self._begin(SCALAR, code, 0, 0, 3)
        else:
            data = _dumps(value, 5)
            self._begin(VALUE, 0, 0, 0, 1 + (len(data) + 7) // 8)
            self._end_with(data, 1)

    def announce_pickle(self, nbytes: int, table: list[int] | None) -> None:
        count = 0 if table is None else len(table)
        self._begin(PICKLED_DATA, 0, 0, 0, 2 + count)
        self.words[1] = nbytes
        for index, length in enumerate(table or ()):
            self.words[2 + index] = length

    def table(self) -> list[int] | None:
        """Of a pickle's buffers."""
        table = []
        for index in range(2, self.count):
            table.append(self.words[index])
        return table or None

    def load(self, source: Words, first: int) -> None:
        self.words[0] = source[first]
        self.open()
        for index in range(1, self.count):
            self.words[index] = source[first + index]
        self.parse()

    def parse(self) -> None:
        """Work out the dtype, once all the header's words have come."""
        if not self.is_array():
            self.dtype = None
        elif self.code != _OTHER:
            self.dtype = nd.dtype_of(self.code)
        else:
            at = 1 + self.ndim + (self._size if self.form == SPLIT_ARRAY else 0)
            data = nd.read_bytes(self.words, at, 8 * (self.count - at))
            if data != self._last_pickle:  # comparing is quicker than hashing
                self._last, self._last_pickle = _unpickled(data), data
            self.dtype, self._labels = self._last

    def labels(self) -> Labels | None:
        """The unit and labels of the array that it describes."""
        return self._labels if self.code == _OTHER else None

    def is_array(self) -> bool:
        return self.form <= SPLIT_ARRAY

    def value(self) -> Any:
        if self.form == SCALAR:
            return load_scalar(self.code, self.words, 1)
        return _loads(nd.read_bytes(self.words, 1, 8 * (self.count - 1)))

    def reported_nbytes(self, data_nbytes: int) -> int:
        """The size that a status shows, and that injected timing charges for."""
        if self.is_array():
            return data_nbytes
        if self.form == SCALAR:
            return nd.itemsize(_dtype_of_scalar(self.code))
        return self.words[1] if self.form == PICKLED_DATA else np.asarray(self.value()).nbytes

    def equals(self, other: Header) -> bool:
        for index in range(self.count):  # noqa: SIM110 (a generator would cost more than the call)
            if self.words[index] != other.words[index]:  # the first holds the count
                return False
        return True
