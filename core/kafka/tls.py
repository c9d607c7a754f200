"""TLS for the clients that are written in Python."""

import ssl
from pathlib import Path


def client_context(ca_file: Path | None) -> ssl.SSLContext:
    """Verify a server's chain and name as librdkafka does, so that all stages accept the same certificates.

    Python 3.13 also demands every extension of RFC 5280, and the certificates that Strimzi makes lack some.
    """
    context = ssl.create_default_context(cafile=ca_file)
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    return context
