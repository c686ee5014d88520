"""The errors that callers see, the same from `Engine` and `Client`."""


class VisionDecodeError(Exception):
    """Base of every error raised on purpose. Raised itself for a fault on our side."""


class InvalidRequest(VisionDecodeError, ValueError):
    """The caller's fault: sending the same request again cannot work."""


class Unavailable(VisionDecodeError):
    """The engine or server is overloaded, closed or out of reach: try again later."""


class DeadlineExceeded(VisionDecodeError, TimeoutError):
    """The request's `timeout` passed before its answer was ready."""


def missed(timeout: float) -> DeadlineExceeded:
    return DeadlineExceeded(f"no answer within the timeout of {timeout:g} s")


class Cancelled(VisionDecodeError):
    """The caller cancelled the request."""


def printable(text: str) -> str:
    """For a message: a file's name may hold line breaks, terminal escapes and bytes that are not Unicode."""
    return "".join(character if character.isprintable() else ascii(character)[1:-1] for character in text)
