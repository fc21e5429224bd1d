"""One TLS context for all of the child's requests.

Requests reads the certificate authorities anew for each connection, which takes over a megabyte
while it is open. With twenty targets at once, that would be half as much again as all of Apprise.
"""

import functools
import ssl
import threading
from pathlib import Path
from typing import Any

import requests.adapters
import requests.sessions
import requests.utils
from urllib3.util import create_urllib3_context

_LOADING = threading.Lock()  # or twenty threads would each make the first one


def share_context() -> None:
    """Apprise's plugins make their own sessions, so the adapter is replaced for the process."""
    vars(requests.sessions)["HTTPAdapter"] = _Adapter


@functools.cache
def _context(verify: bool | str) -> ssl.SSLContext:
    """`verify` is true, or the path of the authorities."""
    authorities = Path(verify if isinstance(verify, str) else requests.utils.DEFAULT_CA_BUNDLE_PATH)
    context = create_urllib3_context()
    if authorities.is_dir():
        context.load_verify_locations(capath=authorities)
    else:
        context.load_verify_locations(authorities)
    return context


class _Adapter(requests.adapters.HTTPAdapter):
    """A connection that verifies nothing, or has a client certificate, keeps its own context."""

    def build_connection_pool_key_attributes(
        self, request: Any, verify: Any, cert: Any = None
    ) -> Any:
        host, pool = super().build_connection_pool_key_attributes(request, verify, cert)
        if host["scheme"] != "https" or not verify or cert:
            return host, pool
        with _LOADING:
            return host, {"cert_reqs": "CERT_REQUIRED", "ssl_context": _context(verify)}

    def cert_verify(self, conn: Any, url: str, verify: Any, cert: Any) -> None:
        if not verify or cert:
            super().cert_verify(conn, url, verify, cert)
