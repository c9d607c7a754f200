"""What Lookback's HTTP servers share."""

import ipaddress
import os
import socket

from lookback.core.errors import LookbackError


def is_loopback(host: str) -> bool:
    """Names are not looked up, because anyone can point a name of their own at loopback.

    >>> [is_loopback(host) for host in ("localhost", "127.0.0.1", "::1", "0.0.0.0", "localhost.example")]
    [True, True, True, False, False]
    """
    try:
        return host.lower() == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


def listen(host: str, port: int, remedy: str = "Choose another --host or --port.") -> socket.socket:
    try:
        return socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno and error.errno > 0 else "No such address"
        raise LookbackError(f"Cannot listen on {host}, port {port}: {cause}. {remedy}") from None
