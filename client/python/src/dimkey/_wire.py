"""Protobuf framing for the fields that hold whole buffers.

The generated classes would make a Python object of each number, and copy each buffer several
times. A packed sfixed64 field has the bytes of an Arrow int64 buffer, and a message may be written
as its fields one after another, so those fields are framed here and the rest is left to Protobuf.
"""

from collections.abc import Iterable

import pyarrow as pa

from dimkey._errors import Error
from dimkey.v1.lookup_pb2 import ResolvedKeys

Pieces = list[bytes | memoryview]

_VARINT, _FIXED64, _SIZED, _FIXED32 = 0, 1, 2, 5


def field(number: int, content: Pieces) -> Pieces:
    """A field of bytes, packed numbers or a message, without a copy of `content`."""
    return [_varint(number << 3 | _SIZED) + _varint(sum(map(len, content))), *content]


def repeated(number: int, contents: Iterable[Pieces]) -> Pieces:
    return [piece for content in contents for piece in field(number, content)]


def cut(message: bytes | memoryview, number: int) -> tuple[list[memoryview], bytes]:
    """The contents of each sized field `number`, and the message without them."""
    view = memoryview(message)
    found, rest = [], []
    at = 0
    while at < len(view):
        start = at
        tag, at = _read_varint(view, at)
        size = {_FIXED64: 8, _FIXED32: 4}.get(tag & 7, 0)
        if tag & 7 == _SIZED:
            size, at = _read_varint(view, at)
        elif tag & 7 == _VARINT:
            _, at = _read_varint(view, at)
        if tag == number << 3 | _SIZED:
            found.append(view[at : at + size])
        else:
            rest.append(view[start : at + size])
        at += size
    return found, b"".join(rest)


def read_resolved(message: memoryview, rows: int) -> tuple[bytes | memoryview, ResolvedKeys]:
    """The packed keys of a ResolvedKeys, and its other fields."""
    runs, rest = cut(message, ResolvedKeys.KEYS_FIELD_NUMBER)
    packed = runs[0] if len(runs) == 1 else b"".join(runs)
    if len(packed) != rows * 8:
        raise Error(f"the server sent {len(packed) // 8} keys for {rows} rows")
    return packed, ResolvedKeys.FromString(rest)


def to_keys(packed: bytes | memoryview) -> pa.Int64Array:
    aligned = pa.py_buffer(bytes(packed))
    return pa.Array.from_buffers(pa.int64(), len(packed) // 8, [None, aligned])


def _varint(value: int) -> bytes:
    out = bytearray()
    while value > 0x7F:
        out.append(value & 0x7F | 0x80)
        value >>= 7
    out.append(value)
    return bytes(out)


def _read_varint(view: memoryview, at: int) -> tuple[int, int]:
    value = shift = 0
    while True:
        byte = view[at]
        at += 1
        value |= (byte & 0x7F) << shift
        if byte < 0x80:
            return value, at
        shift += 7
