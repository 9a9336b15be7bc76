"""Prints each miss as it happens, and after a restart goes on where it stopped.

usage: follow_garbage.py HOST:PORT CURSOR_FILE

The cursor is saved after its records are printed, so a kill can repeat a page but not lose one.
"""

import json
import sys
from pathlib import Path

import dimkey

address, saved = sys.argv[1], Path(sys.argv[2])
cursor = saved.read_text() if saved.exists() else None

with dimkey.connect(address) as client:
    for page in client.read_garbage(cursor=cursor, follow=True):
        for record in page.records.select(["offset", "dimension", "value", "reason"]).to_pylist():
            print(json.dumps(record), flush=True)
        draft = saved.with_name(saved.name + ".new")
        draft.write_text(page.cursor)
        draft.replace(saved)
