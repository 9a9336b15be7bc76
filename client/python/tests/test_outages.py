"""A server that is killed, replaced or absent."""

import pickle
import threading
from concurrent.futures import ThreadPoolExecutor

import grpc
import pyarrow as pa
import pytest
from replicas import three_replicas
from support import Daemon, free_address, records

import dimkey
from dimkey import _columns, _upsert

SMALL = dimkey.Tuning(batch_rows=7)


def stream_of(table, times, at_half):
    def batches():
        for i in range(times):
            if i == times // 2:
                at_half()
            yield from table.to_batches()

    return pa.RecordBatchReader.from_batches(table.schema, batches())


def test_a_restart_during_a_fact_load_logs_each_miss_once(tmp_path, sales):
    with Daemon(tmp_path) as daemon, dimkey.connect(daemon.address, tuning=SMALL) as client:
        restart = threading.Thread(target=daemon.start)
        stream = stream_of(sales, 40, lambda: (daemon.kill(), restart.start()))
        facts = client.resolve("sales", stream).read_all()
        restart.join()
        assert facts["customer_key"].to_pylist() == [-1, -1, -2, -1, -1, -1, -1] * 40
        logged = [(record["row"], record["reference"]) for record in records(client)]
        assert len(set(logged)) == len(logged) == 13 * 40


def test_replicas_share_a_load_and_cover_for_each_other(sales):
    with three_replicas() as (postgres, daemons, address):
        with dimkey.connect(address, tuning=SMALL) as client:
            stream = stream_of(sales, 40, lambda: (daemons[0].kill(), daemons[1].kill()))
            facts = client.resolve("sales", stream).read_all()
            assert facts["customer_key"].to_pylist() == [-1, -1, -2, -1, -1, -1, -1] * 40
            logged = [(record["row"], record["reference"]) for record in records(client)]
            assert len(set(logged)) == len(logged) == 13 * 40

        daemons[0].start()
        daemons[1].start("wiped")
        with dimkey.connect(address) as client:
            for sku in "abc":
                client.upsert("product", {"sku": [sku]}, partial=True)
        for daemon in daemons:
            assert (daemon.directory / "log").read_text().count('"kind":"upsert"') == 1

        postgres.crash()
        with pytest.raises(dimkey.Unavailable, match=r"^PostgreSQL"):
            dimkey.connect(address, tuning=dimkey.Tuning(retry_for=0)).lookup("product", ["c"])
        back = threading.Timer(1.5, postgres.start)
        back.start()
        try:
            assert dimkey.connect(address).lookup("product", ["c"]).to_pylist() == [3]
        finally:
            back.join()


def test_another_store_fails_the_load(tmp_path, sales):
    with Daemon(tmp_path) as daemon, dimkey.connect(daemon.address, tuning=SMALL) as client:
        stream = stream_of(sales, 40, lambda: (daemon.kill(), daemon.start("other")))
        with pytest.raises(dimkey.Refused, match="another store"):
            client.resolve("sales", stream).read_all()


def test_a_restart_during_an_upsert_sends_a_stream_again(tmp_path, monkeypatch):
    with Daemon(tmp_path) as daemon, dimkey.connect(daemon.address, tuning=SMALL) as client:
        attempts = []

        def encode(*arguments):
            attempts.append(1)
            for batch in _columns.encode(*arguments):
                if len(attempts) == 1 and batch.first == 14:
                    daemon.kill()
                    daemon.start()
                yield batch

        monkeypatch.setattr(_upsert, "encode", encode)
        rows = pa.table({"sku": list(map(str, range(50)))}).to_reader(4)
        assert client.upsert("product", rows, partial=True).counts.inserted == 50
        assert len(attempts) > 1


def test_followers_go_on_after_a_restart(tmp_path):
    with Daemon(tmp_path) as daemon, dimkey.connect(daemon.address) as client:
        pages = (page for page in client.read_garbage(follow=True) if len(page.records))
        changes = (change for change in client.follow("product") if len(change.rows))
        client.lookup("product", ["a"])
        first = next(pages)
        assert next(changes).rows["product_key"].to_pylist() == [-1]
        daemon.kill()
        daemon.start()
        client.lookup("product", ["b"])
        client.upsert("product", {"sku": ["c"]}, partial=True)
        assert next(pages).records["value"].to_pylist() == ["b"]
        assert next(changes).rows["product_key"].to_pylist() == [1]
        [page] = client.read_garbage(cursor=first.cursor)
        assert page.records["value"].to_pylist() == ["b"]

        daemon.kill()
        daemon.start("other")
        with pytest.raises(dimkey.Refused, match="another store"):
            next(pages)
        with pytest.raises(dimkey.InvalidInput, match="not a cursor"):
            next(client.read_garbage(cursor=""))


def test_no_server(monkeypatch):
    address = free_address()
    monkeypatch.setenv("DIMKEY_SERVER", address)
    with pytest.raises(dimkey.Unavailable, match=f"no dimkeyd answers at {address}") as caught:
        dimkey.connect(tuning=dimkey.Tuning(retry_for=0.05)).lookup("customer", ["a"])
    assert pickle.loads(pickle.dumps(caught.value)).code == grpc.StatusCode.UNAVAILABLE


@pytest.mark.parametrize("address", ["127.0.0.1", "127.0.0.1:65536", "127.0.0.1:", "7411"])
def test_an_address_needs_a_port(address):
    with pytest.raises(dimkey.InvalidInput, match="is not HOST:PORT"):
        dimkey.connect(address)


def test_a_cancelled_call_a_reset_and_overload_with_a_pushback_are_retried():
    seen = []

    def overloaded(request, context):
        seen.append(request)
        if len(seen) == 1:
            context.abort(grpc.StatusCode.CANCELLED, "")
        if len(seen) == 2:
            context.set_trailing_metadata([("grpc-retry-pushback-ms", "1")])
        if len(seen) == 3:
            reset = "Received RST_STREAM with error code 11"
            context.abort(grpc.StatusCode.RESOURCE_EXHAUSTED, reset)
        context.abort(grpc.StatusCode.RESOURCE_EXHAUSTED, f"attempt {len(seen)}")

    handlers = {"Lookup": grpc.unary_unary_rpc_method_handler(overloaded)}
    service = grpc.method_handlers_generic_handler("dimkey.v1.DimkeyService", handlers)
    server = grpc.server(ThreadPoolExecutor(1), [service])
    port = server.add_insecure_port("127.0.0.1:0")
    server.start()
    with dimkey.connect(f"127.0.0.1:{port}") as client:
        with pytest.raises(dimkey.Error, match="attempt 4") as caught:
            client.lookup("customer", ["a"])
        assert caught.value.code == grpc.StatusCode.RESOURCE_EXHAUSTED
    server.stop(None)
    assert seen == seen[:1] * 4


def test_threads_share_a_client(shop):
    def look(count):
        return shop.lookup("customer", ["C18"] * count).to_pylist()

    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(look, range(32))) == [[2] * count for count in range(32)]
