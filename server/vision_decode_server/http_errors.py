"""Errors as HTTP responses."""

from aiohttp import web

from vision_decode.errors import InvalidRequest, VisionDecodeError
from vision_decode.wire.status import write_details
from vision_decode_server.service import status_of

_CODES = {"invalid_argument": 400, "unauthenticated": 401, "unavailable": 503, "deadline_exceeded": 504}
_HEADERS = {401: {"WWW-Authenticate": "Bearer"}, 503: {"Retry-After": "1"}}


class Refusal(InvalidRequest):
    """A fault of the caller's for which HTTP has a code of its own."""

    def __init__(self, code: int, message: str) -> None:
        super().__init__(message)
        self.code = code


def error_response(error: VisionDecodeError) -> web.Response:
    code = error.code if isinstance(error, Refusal) else _CODES.get(status_of(error), 500)
    message = write_details(error)
    # Moondream's client shows its user the status line and never the body.
    reason = "".join(letter if " " <= letter <= "~" else "?" for letter in message.replace("×", "x"))
    return web.json_response({"error": message}, status=code, reason=reason, headers=_HEADERS.get(code))
