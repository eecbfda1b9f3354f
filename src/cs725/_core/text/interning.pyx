"""Numbers the features of tokens that come as dicts or as lists of strings."""

cimport cython
from cpython.bytes cimport PyBytes_AsStringAndSize
from cpython.dict cimport PyDict_Next
from cpython.exc cimport PyErr_CheckSignals
from cpython.object cimport PyObject
from cpython.unicode cimport PyUnicode_AsUTF8AndSize, PyUnicode_DecodeUTF8
from libc.math cimport isfinite
from libc.stdint cimport INT32_MAX, int32_t, int64_t, uint8_t, uint32_t, uint64_t
from libc.string cimport memcmp, memcpy, memset

from collections.abc import Mapping

import numpy as np


cdef enum:
    WORD = 8  # a name is followed by this many zero bytes while it is hashed
    MAX_DEPTH = 100
    TOKENS_PER_POLL = 4096

cdef struct Slot:
    uint32_t hash
    int32_t number  # plus one, so that zero marks an empty slot

# As Python's own, the hash differs between processes. The numbers never depend on it.
cdef uint64_t SEED = <uint64_t><int64_t>hash("cs725")


cdef inline uint32_t hash_of(const char* name, Py_ssize_t size) noexcept nogil:
    cdef uint64_t mixed = SEED + size, word = 0
    cdef Py_ssize_t i = 0
    while i < size:
        memcpy(&word, name + i, WORD)
        mixed = (mixed ^ word) * 0x9E3779B97F4A7C15ULL
        mixed ^= mixed >> 32
        i += WORD
    return (mixed * 0xBF58476D1CE4E5B9ULL) >> 32


@cython.final
@cython.auto_pickle(False)
cdef class Buffer:
    """Bytes that grow at the end, in an array that NumPy owns."""

    cdef object array
    cdef char* data
    cdef Py_ssize_t size, capacity

    def __cinit__(self):
        self.array = np.empty(0, np.uint8)
        self.grow(2048)

    cdef int grow(self, Py_ssize_t capacity) except -1:
        cdef uint8_t[::1] larger
        array = np.empty(capacity, np.uint8)
        larger = array
        if self.size:
            memcpy(&larger[0], self.data, self.size)
        self.array, self.data, self.capacity = array, <char*>&larger[0], capacity
        return 0

    cdef inline int append(self, const void* source, Py_ssize_t size) except -1:
        if self.size + size + WORD > self.capacity:
            self.grow(2 * (self.size + size + WORD))
        memcpy(self.data + self.size, source, size)
        self.size += size
        return 0

    cdef inline uint32_t hash(self) noexcept:
        memset(self.data + self.size, 0, WORD)
        return hash_of(self.data, self.size)

    cdef view(self, dtype):
        return self.array[:self.size].view(dtype)


@cython.final
cdef class Vocabulary:
    """Names in order of arrival. Name i is the UTF-8 ``text[bounds[i]:bounds[i + 1]]``."""

    cdef Buffer text, bounds
    cdef Py_ssize_t n_names
    cdef object table
    cdef Slot* slots  # open addressing, at most half full
    cdef size_t mask

    def __cinit__(self, const uint8_t[::1] text=None, const int64_t[::1] bounds=None):
        cdef Buffer name = Buffer()
        cdef int64_t start = 0
        cdef Py_ssize_t i
        self.text, self.bounds = Buffer(), Buffer()
        self.bounds.append(&start, sizeof(int64_t))
        self.rehash(64)
        if text is None or bounds is None:
            return
        for i in range(bounds.shape[0] - 1):
            if not 0 <= bounds[i] <= bounds[i + 1] <= text.shape[0]:
                raise ValueError("The bounds of a vocabulary must rise, within its text.")
            name.size = 0
            name.append(&text[bounds[i]], bounds[i + 1] - bounds[i])
            self.number(name, True)

    def __reduce__(self):
        return Vocabulary, (self.text.view(np.uint8), self.bounds.view(np.int64))

    def __len__(self):
        return self.n_names

    cdef int rehash(self, Py_ssize_t n_slots) except -1:
        table = np.zeros(n_slots, np.uint64)
        cdef uint64_t[::1] view = table
        cdef Slot* slots = <Slot*>&view[0]
        cdef size_t mask = n_slots - 1, old, i
        for old in range(self.mask + 1 if self.n_names else 0):
            if self.slots[old].number:
                i = self.slots[old].hash & mask
                while slots[i].number:
                    i = (i + 1) & mask
                slots[i] = self.slots[old]
        self.table, self.slots, self.mask = table, slots, mask
        return 0

    cdef inline int32_t number(self, Buffer name, bint learn) except -2:
        """The number of a name. A new name gets the next one if `learn`, and else -1."""
        cdef const int64_t* bounds = <const int64_t*>self.bounds.data
        cdef uint32_t wanted = name.hash()
        cdef size_t i = wanted & self.mask
        cdef int32_t found
        cdef int64_t end
        while self.slots[i].number:
            found = self.slots[i].number - 1
            if (
                self.slots[i].hash == wanted
                and bounds[found + 1] - bounds[found] == name.size
                and memcmp(self.text.data + bounds[found], name.data, name.size) == 0
            ):
                return found
            i = (i + 1) & self.mask
        if not learn:
            return -1
        if self.n_names == INT32_MAX:
            raise ValueError(f"There are more than {INT32_MAX} distinct features.")
        self.text.append(name.data, name.size)
        end = self.text.size
        self.bounds.append(&end, sizeof(int64_t))
        self.n_names += 1
        self.slots[i] = Slot(wanted, self.n_names)
        if <size_t>(2 * self.n_names) > self.mask:
            self.rehash(2 * (self.mask + 1))
        return self.n_names - 1

    cdef int copy_name(self, Py_ssize_t i, Buffer name) except -1:
        cdef const int64_t* bounds = <const int64_t*>self.bounds.data
        if not 0 <= i < self.n_names:
            raise IndexError(f"There is no name number {i}.")
        name.size = 0
        return name.append(self.text.data + bounds[i], bounds[i + 1] - bounds[i])

    def names(self):
        """Every name, in order."""
        cdef Buffer name = Buffer()
        cdef Py_ssize_t i
        names = []
        for i in range(self.n_names):
            self.copy_name(i, name)
            names.append(decoded(name))
        return names

    def subset(self, const Py_ssize_t[::1] numbers not None):
        """A vocabulary of these names alone."""
        cdef Vocabulary kept = Vocabulary()
        cdef Buffer name = Buffer()
        cdef Py_ssize_t i
        for i in range(numbers.shape[0]):
            self.copy_name(numbers[i], name)
            kept.number(name, True)
        return kept

    def numbers_in(self, Vocabulary other not None):
        """The number that each of these names has in `other`, or -1."""
        cdef Py_ssize_t[::1] numbers = np.empty(self.n_names, np.intp)
        cdef Buffer name = Buffer()
        cdef Py_ssize_t i
        for i in range(self.n_names):
            self.copy_name(i, name)
            numbers[i] = other.number(name, False)
        return np.asarray(numbers)


cdef str decoded(Buffer name):
    return PyUnicode_DecodeUTF8(name.data, name.size, "backslashreplace")


@cython.final
@cython.auto_pickle(False)
cdef class Reader:
    """Walks tokens. `name` holds the keys from the token down to the current value."""

    cdef Vocabulary vocabulary
    cdef bint learn
    cdef Buffer name, columns
    cdef Buffer values  # None while every value is 1

    cdef inline bint spell(self, text) except -1:
        """Add `text` to the name, if it is a string."""
        cdef Py_ssize_t size = 0
        cdef char* letters = NULL
        if type(text) is str or isinstance(text, str):
            letters = <char*>PyUnicode_AsUTF8AndSize(text, &size)
        elif isinstance(text, bytes):
            PyBytes_AsStringAndSize(text, &letters, &size)
        else:
            return False
        self.name.append(letters, size)
        return True

    cdef inline int spell_key(self, key, Py_ssize_t prefix) except -1:
        self.name.size = prefix
        if not self.spell(key):
            raise TypeError(f"a feature's name must be a string, not {key!r}.")
        return 0

    cdef int emit(self, double value) except -1:
        cdef int32_t column = self.vocabulary.number(self.name, self.learn)
        cdef double one = 1
        cdef size_t _
        if column < 0:
            return 0
        if self.values is None and value != 1:
            self.values = Buffer()
            for _ in range(self.columns.size // sizeof(int32_t)):
                self.values.append(&one, sizeof(double))
        if self.values is not None:
            self.values.append(&value, sizeof(double))
        return self.columns.append(&column, sizeof(int32_t))

    cdef int read_group(self, group, int depth) except -1:
        """Read a token, or a container inside one."""
        cdef Py_ssize_t prefix = self.name.size, position = 0
        cdef PyObject* key = NULL
        cdef PyObject* value = NULL
        if depth > MAX_DEPTH:
            raise ValueError(f"features are nested more than {MAX_DEPTH} deep.")
        if type(group) is dict:
            while PyDict_Next(group, &position, &key, &value):
                self.spell_key(<object>key, prefix)
                self.read_value(<object>value, depth)
        elif type(group) is not list and isinstance(group, Mapping):
            for name, item in group.items():
                self.spell_key(name, prefix)
                self.read_value(item, depth)
        else:
            if isinstance(group, (set, frozenset)):  # whose order differs between processes
                group = sorted(group, key=repr)
            elif not isinstance(group, (list, tuple, np.ndarray)):
                raise TypeError(
                    f"a token must be a dict of features or a list of their names, not {group!r}."
                )
            for name in group:
                self.spell_key(name, prefix)
                self.emit(1)
        return 0

    cdef int read_value(self, value, int depth) except -1:
        cdef double number
        self.name.append(b":", 1)
        if self.spell(value):
            return self.emit(1)
        if type(value) is not bool and type(value) is not float and type(value) is not int:
            if isinstance(value, (dict, list, set, tuple, frozenset, Mapping)):
                return self.read_group(value, depth + 1)
        self.name.size -= 1
        try:
            number = value
        except (TypeError, OverflowError) as error:
            raise TypeError(
                f"feature {decoded(self.name)!r} must be a string, a float, a bool, a list of "
                f"strings or a dict ({error})."
            ) from None
        if not isfinite(number):
            raise ValueError(f"feature {decoded(self.name)!r} is NaN or infinite.")
        return self.emit(number)


def read_features(list sequences not None, Vocabulary vocabulary not None, bint learn, str title):
    """Return the offsets of the sequences, and the tokens' CSR starts, columns and values.

    The values are None if all are 1. A row keeps the token's order, and any repeats. A name that
    the vocabulary lacks is added to it if `learn`, and else left out.
    """
    cdef Reader reader = Reader()
    cdef Buffer starts = Buffer(), offsets = Buffer()
    cdef Py_ssize_t n_tokens = 0, i, first
    cdef int64_t n_entries = 0
    reader.vocabulary, reader.learn = vocabulary, learn
    reader.name, reader.columns = Buffer(), Buffer()
    starts.append(&n_entries, sizeof(int64_t))
    offsets.append(&n_tokens, sizeof(Py_ssize_t))
    for i, sequence in enumerate(sequences):
        first = n_tokens
        try:
            for token in sequence:
                reader.name.size = 0
                reader.read_group(token, 0)
                n_entries = reader.columns.size // sizeof(int32_t)
                starts.append(&n_entries, sizeof(int64_t))
                n_tokens += 1
                if n_tokens % TOKENS_PER_POLL == 0:
                    PyErr_CheckSignals()
        except (TypeError, ValueError) as error:
            kind = TypeError if isinstance(error, TypeError) else ValueError
            raise kind(f"In {title}[{i}][{n_tokens - first}], {error}") from None
        offsets.append(&n_tokens, sizeof(Py_ssize_t))
    values = None if reader.values is None else reader.values.view(np.float64)
    return offsets.view(np.intp), starts.view(np.int64), reader.columns.view(np.int32), values
