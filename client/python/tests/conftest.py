import os

import pytest
from support import SHOP, read_csv

import dimkey


@pytest.fixture(autouse=True)
def no_settings_from_the_shell(monkeypatch):
    for name in list(os.environ):
        if name.startswith(("DIMKEY_", "DIMKEYD_")):
            monkeypatch.delenv(name)


@pytest.fixture
def shop():
    """The demo's dimensions. C17 is 1 until 1 March 2024 and 4 from then; C18 is 2, C19 is 3."""
    with dimkey.serve(SHOP / "schema.yaml", tuning=dimkey.Tuning(batch_rows=3)) as client:
        client.upsert("customer", read_csv(SHOP / "customers.csv"))
        client.upsert("product", read_csv(SHOP / "products.csv"))
        client.upsert("customer", read_csv(SHOP / "customer_changes.csv"), time_column="changed_at")
        yield client


@pytest.fixture
def sales():
    return read_csv(SHOP / "sales.csv")
