"""Checks on an address before a front end listens on it."""

import errno
import logging
import os
import socket

from vision_decode.errors import InvalidRequest
from vision_decode.wire.access import is_loopback, split_address
from vision_decode_server.settings import Settings

_log = logging.getLogger(__name__)


def check_free(address: str, flag: str) -> None:
    """gRPC gives no cause, and would settle for one of a name's addresses while another server has the other."""
    host, port = split_address(address)
    try:
        failures = []
        candidates = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)
        for family, kind, _, _, target in candidates:
            try:
                with socket.socket(family, kind) as probe:
                    if os.name == "posix":  # the last server's closed connections must not block a restart
                        probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
                    probe.bind(target)
            except OSError as error:
                failures.append(error)
                if error.errno == errno.EADDRINUSE or len(failures) == len(candidates):
                    raise
    except (OSError, UnicodeError) as error:
        raise cannot_listen(address, flag, getattr(error, "strerror", None) or str(error)) from None


def cannot_listen(address: str, flag: str, cause: str) -> InvalidRequest:
    return InvalidRequest(f"cannot listen on {address}: {cause.lower()}. Give {flag} another address")


def warn_if_open(address: str, settings: Settings) -> None:
    if is_loopback(split_address(address)[0]):
        return
    if settings.api_key is None:
        _log.warning("%s is open to the network with no API key; set VISION_DECODE_API_KEY", address)
    elif settings.tls_cert is None:
        _log.warning("%s has no TLS, so the API key travels in the clear; set --tls-cert and --tls-key", address)
