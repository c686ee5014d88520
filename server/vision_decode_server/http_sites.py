"""Keeps other sites' pages out. A browser runs them inside the firewall, where they can reach loopback."""

import ipaddress
from collections.abc import Mapping

from vision_decode.wire.access import is_loopback, split_address
from vision_decode_server.http_errors import Refusal
from vision_decode_server.settings import Settings


def require_own_site(method: str, path: str, headers: Mapping[str, str], settings: Settings) -> None:
    host, origin = headers.get("Host", "").lower(), headers.get("Origin")
    other_origin = origin is not None and origin.lower() not in (f"http://{host}", f"https://{host}")
    # Another site may link to the page, but not load the API as a script or an image, which sends no Origin.
    other_site = path != "/" and headers.get("Sec-Fetch-Site") in ("cross-site", "same-site")
    if other_origin or other_site:
        raise Refusal(403, "another site's page may not call this server; call it from a program, or open its own page")

    # A site can point its own name at this machine, and is then of the same origin. It still lacks the key.
    assert settings.http
    listening = split_address(settings.http)[0].lower()
    from_program = method == "POST" and origin is None  # a browser names the origin of every POST
    if settings.api_key or (from_program and not is_loopback(listening)):
        return
    name = host[1:].partition("]")[0] if host.startswith("[") else host.partition(":")[0]
    if name not in ("", "localhost", listening) and not _is_address(name):
        raise Refusal(
            403,
            f"this server has no API key, so it does not answer to the name {name[:100]!r}; "
            "use its IP address or localhost, give that name to --http, or set --api-key",
        )


def _is_address(name: str) -> bool:
    try:
        ipaddress.ip_address(name)
    except ValueError:
        return False
    return True
