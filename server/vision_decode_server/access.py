"""Who may call."""

import hashlib
import hmac
import ssl
from pathlib import Path

from vision_decode.errors import InvalidRequest
from vision_decode.wire.access import read_certificates


class Unauthenticated(InvalidRequest):
    """The key is missing or wrong."""


def require_key(expected: str | None, given: str | None) -> None:
    if expected is None:
        return
    if not given:
        raise Unauthenticated("this server needs an API key, and the request has none")
    # Digests have one length, so the time taken does not tell the key's either.
    if not hmac.compare_digest(_digest(expected), _digest(given)):
        raise Unauthenticated("the API key is wrong")


def tls_context(certificate: Path, key: Path) -> ssl.SSLContext:
    """Also the check that the two files make a pair, which gRPC reports only as a failure to listen."""
    read_certificates(certificate)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    try:
        context.load_cert_chain(certificate, key, password="")
    except ssl.SSLError:
        raise InvalidRequest(f"{key} is not the private key of {certificate}, in PEM form with no password") from None
    except OSError as error:
        raise InvalidRequest(f"cannot read the private key {key}: {error.strerror}") from None
    return context


def _digest(key: str) -> bytes:
    return hashlib.sha256(key.encode(errors="backslashreplace")).digest()
