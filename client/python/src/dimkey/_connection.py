"""A channel to the service, and the policy for deadlines and retries on it."""

import getpass
import itertools
import os
import random
import secrets
import time
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, TypeVar

import grpc
from google.protobuf.message import Message

from dimkey._credentials import Credentials
from dimkey._errors import InvalidInput, Refused, from_status
from dimkey.v1.column_pb2 import LoadInfo

Reply = TypeVar("Reply", bound=Message)
Tag = TypeVar("Tag")

_SERVICE = "/dimkey.v1.DimkeyService/"
# With a pushback: overload, and a replica that lacks PostgreSQL.
_PASSING = (grpc.StatusCode.RESOURCE_EXHAUSTED, grpc.StatusCode.UNAVAILABLE)
_CHANNEL_OPTIONS: list[tuple[str, int | str]] = [
    ("grpc.max_receive_message_length", 64 << 20),
    ("grpc.keepalive_time_ms", 30_000),
    ("grpc.http2.max_pings_without_data", 0),
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.max_reconnect_backoff_ms", 1000),
    # A name may stand for several replicas, which come and go.
    ("grpc.lb_policy_name", "round_robin"),
    ("grpc.dns_min_time_between_resolutions_ms", 1000),
    # gRPC's own retries skip large requests, and would copy the others for nothing.
    ("grpc.enable_retries", 0),
    # Business keys should not go to a web proxy because the shell has http_proxy set.
    ("grpc.enable_http_proxy", 0),
    ("grpc.use_local_subchannel_pool", 1),
]


@dataclass(frozen=True)
class Tuning:
    """Deadlines, in seconds, and batching."""

    timeout: float = 300
    """For one attempt at a batch of lookups or another short call."""
    load_timeout: float = 6 * 3600
    """For a call that may read or write a whole dimension. Following has no deadline."""
    retry_for: float = 60
    """How long to wait out a restart or overload. A server that has never answered gets 1 s."""
    batch_rows: int = 65_536
    batches_in_flight: int = 4

    def __post_init__(self) -> None:
        if self.batch_rows < 1 or self.batches_in_flight < 1:
            raise InvalidInput("batch_rows and batches_in_flight are at least 1")


def user_name() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # A container may run under an id that has no name.
        return str(os.getuid())


def load_info(load_id: str | None, source: str = "") -> LoadInfo:
    """Every load gets an id before its first attempt, so that a retry applies and logs it once."""
    made_up = f"{time.strftime('%Y%m%d-%H%M%S', time.gmtime())}-{secrets.token_hex(6)}"
    return LoadInfo(id=load_id or made_up, source=source, user=user_name())


class StorePin:
    """Holds the replies of one load or stream to one store."""

    def __init__(self, store_id: str = "") -> None:
        self.store_id = store_id

    def check(self, store_id: str) -> None:
        self.store_id = self.store_id or store_id
        if store_id != self.store_id:
            raise Refused("another store began to answer; its keys mean other things")


class Connection:
    """Thread-safe."""

    def __init__(self, address: str, credentials: Credentials, tuning: Tuning) -> None:
        """`address` is HOST:PORT, or those of several replicas with commas between."""
        addresses = [one.strip() for one in address.split(",")]
        for one in addresses:
            # gRPC would wrap a larger port around, and take a missing one for 443.
            port = one.rpartition(":")[2]
            if not (":" in one and port.isdecimal() and 0 < int(port) < 65536):
                raise InvalidInput(f"{one!r} is not HOST:PORT")
        self.address = address
        self.tuning = tuning
        self.reached = False
        self.credentials = credentials
        self._channels = [credentials.open_channel(one, _CHANNEL_OPTIONS) for one in addresses]
        self._shunned_until = [0.0] * len(addresses)
        # Short-lived clients should not all start with the first replica.
        self._turns = itertools.count(random.randrange(len(addresses)))

    def close(self) -> None:
        for channel in self._channels:
            channel.close()

    def call(self, method: str, request: Message, reply: type[Reply], long: bool = False) -> Reply:
        timeout = self.tuning.load_timeout if long else self.tuning.timeout
        start = self._starter(method, timeout)
        body = request.SerializeToString()
        return reply.FromString(self._finish(start, body, start(body)))

    def pipeline(
        self, method: str, requests: Iterable[tuple[bytes, Tag]]
    ) -> Iterator[tuple[bytes, Tag]]:
        """Keeps several requests in flight, and gives each reply in order with its tag."""
        start = self._starter(method, self.tuning.timeout)
        flying: deque[tuple[bytes, Tag, Any]] = deque()

        def land() -> tuple[bytes, Tag]:
            body, tag, future = flying.popleft()
            return self._finish(start, body, future), tag

        try:
            for body, tag in requests:
                flying.append((body, tag, start(body)))
                if len(flying) >= self.tuning.batches_in_flight:
                    yield land()
            while flying:
                yield land()
        finally:
            for _, _, future in flying:
                future.cancel()

    def read(
        self,
        method: str,
        request: Message,
        reply: type[Reply],
        follow: bool = False,
        resume: Callable[[Reply], None] | None = None,
    ) -> Generator[Reply, None, None]:
        """Streams replies. Once one has come, an outage is final unless there is a `resume`, which
        moves `request` past each reply."""
        retries = _Retries(self)
        resumable = True
        while True:
            stream = self._begin(
                "unary_stream",
                method,
                request.SerializeToString(),
                None if follow else self.tuning.load_timeout,
            )
            try:
                for body in stream:
                    retries.progressed()
                    message = reply.FromString(body)
                    resumable = resume is not None
                    if resume is not None:
                        resume(message)
                    yield message
                return
            except grpc.RpcError as failure:
                retries.pause_or_raise(failure, resumable)
            finally:
                stream.cancel()

    def write(
        self, method: str, requests: Callable[[], Iterable[bytes]], reply: type[Reply]
    ) -> list[Reply]:
        """Streams `requests()`, anew for each attempt, and gives all the replies."""
        retries = _Retries(self)
        faults: list[Exception] = []

        # This runs on a thread of gRPC's, which would log an exception and lose it.
        def guarded() -> Iterator[bytes]:
            try:
                yield from requests()
            except Exception as fault:
                faults.append(fault)

        while True:
            stream = self._begin("stream_stream", method, guarded(), self.tuning.load_timeout)
            try:
                return [reply.FromString(body) for body in stream]
            except grpc.RpcError as failure:
                if faults:
                    raise faults[0] from None
                retries.pause_or_raise(failure)
            finally:
                stream.cancel()

    def _begin(self, shape: str, method: str, request: Any, timeout: float | None) -> Any:
        """Starts one attempt, on the next replica that has not failed lately."""
        now, every = time.monotonic(), range(len(self._channels))
        sound = [i for i in every if self._shunned_until[i] <= now] or every
        chosen = sound[next(self._turns) % len(sound)]
        stub = getattr(self._channels[chosen], shape)(_SERVICE + method)
        start = stub.future if shape == "unary_unary" else stub
        attempt = start(request, timeout=timeout, metadata=self.credentials.metadata())

        def shun_on_failure(done: Any) -> None:
            if done.code() == grpc.StatusCode.UNAVAILABLE:
                self._shunned_until[chosen] = time.monotonic() + 1

        if len(self._channels) > 1:
            attempt.add_done_callback(shun_on_failure)
        return attempt

    def _starter(self, method: str, timeout: float) -> Callable[[bytes], Any]:
        return lambda body: self._begin("unary_unary", method, body, timeout)

    def _finish(self, start: Callable[[bytes], Any], body: bytes, future: Any) -> bytes:
        retries = _Retries(self)
        while (failure := future.exception()) is not None:
            retries.pause_or_raise(failure)
            future = start(body)
        retries.progressed()
        reply: bytes = future.result()
        return reply


class _Retries:
    """One call's attempts."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._failing_since: float | None = None
        self._pause = 0.01
        self._token_was_refused = False

    def progressed(self) -> None:
        self._connection.reached = True
        self._failing_since = None
        self._token_was_refused = False

    def pause_or_raise(self, failure: Any, repeatable: bool = True) -> None:
        connection = self._connection
        code, message = failure.code(), failure.details()
        pushback = dict(failure.trailing_metadata() or ()).get("grpc-retry-pushback-ms", "")
        if code == grpc.StatusCode.RESOURCE_EXHAUSTED and "RST_STREAM" in message:
            pushback = "0"  # Short of memory, the server's gRPC reset it before dimkeyd saw it.
        if code == grpc.StatusCode.UNAVAILABLE and not pushback:
            message = f"no dimkeyd answers at {connection.address}: {message}"
            pause = self._pause
        elif code == grpc.StatusCode.CANCELLED:  # Nobody waits on a call that this side cancels.
            message = "the server ended the call, as it does when it stops or after --stall-seconds"
            pause = self._pause
        elif code in _PASSING and pushback.isdigit():
            connection.reached = True
            pause = max(self._pause, int(pushback) / 1000)
        elif code == grpc.StatusCode.UNAUTHENTICATED and not self._token_was_refused:
            # The file may have changed since this attempt read it.
            self._token_was_refused = True
            repeatable, pause = repeatable and bool(connection.credentials.token_file), 0
        else:
            raise from_status(code, message) from None

        if self._failing_since is None:
            self._failing_since = time.monotonic()
        patience = connection.tuning.retry_for
        waited = time.monotonic() - self._failing_since
        if not repeatable or waited >= (patience if connection.reached else min(patience, 1)):
            raise from_status(code, message) from None
        # At random, or the tasks of a cluster would all come back at once.
        time.sleep(pause * random.uniform(1, 1.5))
        self._pause = min(self._pause * 2, 0.5)
