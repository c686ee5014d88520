"""Errors as gRPC statuses."""

import grpc
from grpc import StatusCode

from vision_decode.errors import DeadlineExceeded, InvalidRequest, Unavailable, VisionDecodeError, missed

# Trailing metadata that tells the server's own words from those of gRPC or a proxy.
OWN_WORDS = ("vision-decode-error", "1")

_MAX_DETAIL_BYTES = 1000  # long metadata makes a client drop the status
_ERRORS: dict[StatusCode, type[VisionDecodeError]] = {
    StatusCode.INVALID_ARGUMENT: InvalidRequest,
    StatusCode.UNAUTHENTICATED: InvalidRequest,
    StatusCode.UNAVAILABLE: Unavailable,
    StatusCode.DEADLINE_EXCEEDED: DeadlineExceeded,
}


def write_details(error: BaseException) -> str:
    line = " ".join(str(error).splitlines()).encode(errors="backslashreplace")
    if len(line) > _MAX_DETAIL_BYTES:  # the end holds the way out
        half = _MAX_DETAIL_BYTES // 2 - 3
        line = line[:half] + b" ... " + line[-half:]
    return line.decode(errors="ignore")


def read_error(error: grpc.RpcError, address: str, timeout: float | None) -> VisionDecodeError:
    code, details = error.code(), " ".join((error.details() or "").split())
    if code == StatusCode.DEADLINE_EXCEEDED and timeout is not None:
        return missed(timeout)
    if OWN_WORDS in [tuple(item) for item in error.trailing_metadata() or ()]:  # type: ignore[arg-type]
        return _ERRORS.get(code, VisionDecodeError)(error.details())
    if code == StatusCode.UNAVAILABLE and "backend unhealthy" in details:
        return Unavailable(f"no server at {address} is ready: each is full, starting or stopping. Try again later")
    if code in (StatusCode.UNAVAILABLE, StatusCode.CANCELLED):
        cause = details.rpartition("last error: ")[2]
        return Unavailable(
            f"cannot reach {address}: check that the server runs, and that both or neither use TLS ({cause})"
        )
    if code == StatusCode.UNIMPLEMENTED:
        return VisionDecodeError(f"{address} does not know this call: is it a vision-decode server? ({details})")
    return _ERRORS.get(code, VisionDecodeError)(f"{address} answered {code.name}: {details}")
