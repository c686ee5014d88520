"""Addresses, keys and certificate files, as both ends check them."""

import ipaddress
import os
import re
import ssl
from pathlib import Path

from vision_decode.errors import InvalidRequest


def split_address(address: str) -> tuple[str, int]:
    match = re.fullmatch(r"(?:\[([\w:.%]+)\]|([\w.-]+)):([0-9]{1,5})", str(address))
    if not match or int(match[3]) > 65535:
        raise InvalidRequest(f"the address {address!r} must be HOST:PORT, such as 127.0.0.1:50051 or [::1]:50051")
    return match[1] or match[2], int(match[3])


def join_address(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def check_key(key: str) -> None:
    """A header can carry nothing else. The message must not show the key."""
    if not isinstance(key, str) or not re.fullmatch(r"[!-~]{1,1024}", key):
        raise InvalidRequest("the API key must be 1 to 1024 printable ASCII characters, with no spaces")


def read_certificates(path: str | os.PathLike[str]) -> bytes:
    """gRPC would report a bad file only as a failure to connect."""
    try:
        ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).load_verify_locations(path)
        return Path(path).read_bytes()
    except ssl.SSLError:
        raise InvalidRequest(f"{path} is not a certificate in PEM form") from None
    except OSError as error:
        raise InvalidRequest(f"cannot read the certificate {path}: {error.strerror}") from None
