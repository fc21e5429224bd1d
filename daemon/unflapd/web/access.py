"""Who may look and act: anyone on this machine, or else whoever has the token.

In Home Assistant's app it is the ingress proxy alone, which has already checked the user's login.
"""

import base64
import hmac
import os
from collections.abc import Mapping
from ipaddress import ip_address
from urllib.parse import urlsplit

from unflap import InputError
from unflapd.config.schema import Http
from unflapd.config.secrets import read_secret

_VARIABLE = "UNFLAP_HTTP_TOKEN"
_INGRESS = "UNFLAP_APP_INGRESS"  # the proxy's IP address


def read_token(http: Http) -> str | None:
    """Raises InputError if the address needs a token and has none that can be used."""
    if _INGRESS in os.environ:
        return None
    if http.token_file:
        token = read_secret(http.token_file, "token_file")
        origin = f"token_file {http.token_file}"
    elif os.environ.get(_VARIABLE):
        token = os.environ[_VARIABLE]
        origin = _VARIABLE
    elif is_loopback(http.address[0]):
        return None
    else:
        raise InputError(
            f"listen = {http.listen!r} is open to the network, so it needs a token; "
            f"set token_file in [http], or {_VARIABLE}"
        )
    if not token or not all("!" <= character <= "~" for character in token):
        raise InputError(f"{origin} must hold one word of printable ASCII")
    return token


def refusal(peer: str | None, host_header: str, token: str | None) -> str:
    """Why a request from this IP address gets no answer at all, or else nothing."""
    if _INGRESS in os.environ:
        if peer == os.environ[_INGRESS]:
            return ""
        return "open unflap in Home Assistant's sidebar"
    if token is None and not names_loopback(host_header):
        return "use localhost or 127.0.0.1, or set a token"
    return ""


def is_loopback(host: str) -> bool:
    try:
        return host == "localhost" or ip_address(host).is_loopback
    except ValueError:
        return False


def names_loopback(host_header: str) -> bool:
    """Any site can point its own name at 127.0.0.1, but its requests still carry that name."""
    try:
        return is_loopback(urlsplit(f"//{host_header}").hostname or "")
    except ValueError:
        return False


def presents(token: str, authorization: str) -> bool:
    """As a bearer token, or as the password that a browser asks for. Neither is part of a URL."""
    scheme, _, value = authorization.partition(" ")
    try:
        offered = value.encode()
        if scheme.lower() == "basic":
            _user, _, offered = base64.b64decode(offered).partition(b":")
    except ValueError:
        return False
    return hmac.compare_digest(offered, token.encode())


def is_cross_site(headers: Mapping[str, str]) -> bool:
    """A browser adds its saved password to any site's request, but says which site made it.

    Over plain HTTP it sends only `Origin`. A program sends neither header.
    """
    if site := headers.get("Sec-Fetch-Site"):
        return site != "same-origin"
    origin = headers.get("Origin")
    if origin is None:
        return False
    _, _, origin_host = origin.partition("://")
    return origin_host not in (headers.get("Host"), headers.get("X-Forwarded-Host"))
