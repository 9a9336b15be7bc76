"""The exceptions that the package raises."""

import grpc


class Error(Exception):
    """A call failed. The message names the cause, and `code` is the gRPC status."""

    code: grpc.StatusCode = grpc.StatusCode.UNKNOWN


class InvalidInput(Error, ValueError):
    """The data or an argument is wrong, or past a limit."""

    code = grpc.StatusCode.INVALID_ARGUMENT


class NotFound(Error, LookupError):
    """There is no such dimension, fact, member or load."""

    code = grpc.StatusCode.NOT_FOUND


class Refused(Error):
    """A guard or the store's state forbids the call, or its load id has had other input."""

    code = grpc.StatusCode.FAILED_PRECONDITION


class OutOfRange(Error):
    """A cursor was trimmed, or a cursor or revision is ahead of the store."""

    code = grpc.StatusCode.OUT_OF_RANGE


class AccessDenied(Error):
    """The credentials are missing or wrong, or lack the role."""

    code = grpc.StatusCode.PERMISSION_DENIED


class Unavailable(Error):
    """No server answered, even after retries."""

    code = grpc.StatusCode.UNAVAILABLE


_BY_CODE = {kind.code: kind for kind in Error.__subclasses__()} | {
    grpc.StatusCode.ALREADY_EXISTS: Refused,
    grpc.StatusCode.ABORTED: Refused,
    grpc.StatusCode.UNAUTHENTICATED: AccessDenied,
}


def from_status(code: grpc.StatusCode, message: str) -> Error:
    error = _BY_CODE.get(code, Error)(message)
    error.code = code
    return error
