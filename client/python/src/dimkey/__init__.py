"""Turns business keys into surrogate keys: the client of the dimkey service.

client = dimkey.connect("127.0.0.1:7411")
client.upsert("customer", customers, snapshot=True, at="2024-03-01")
facts = client.resolve("sales", frame)

The rules about keys, types and times are the server's. This package only moves columns.
"""

from dimkey._client import Client, connect
from dimkey._connection import Tuning
from dimkey._errors import (
    AccessDenied,
    Error,
    InvalidInput,
    NotFound,
    OutOfRange,
    Refused,
    Unavailable,
)
from dimkey._server import serve
from dimkey._store import Changes, GarbagePage
from dimkey._tables import Export
from dimkey._upsert import Report

__all__ = [
    "AccessDenied",
    "Changes",
    "Client",
    "Error",
    "Export",
    "GarbagePage",
    "InvalidInput",
    "NotFound",
    "OutOfRange",
    "Refused",
    "Report",
    "Tuning",
    "Unavailable",
    "connect",
    "serve",
]
