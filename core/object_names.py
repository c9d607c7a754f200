"""The names of objects in S3-compatible storage, as in `s3://bucket/folder/a.jpg`.

A name is never parsed as a URL. All that follows the bucket is the key as it stands, with no escapes and no query.
"""

import re
from pathlib import PurePath

SCHEME = "s3://"
MAX_URI_BYTES = 1100
"""Room for S3's longest bucket name and key."""

_BUCKET = re.compile(r"s3://[A-Za-z0-9][A-Za-z0-9._-]*(/|\Z)")
_ODD_KEY = re.compile(r"[/\\]\.\.?([/\\]|\Z)|//|/\Z|[\x00-\x1f\x7f\ud800-\udfff]")


def is_uri(name: object) -> bool:
    """Whether a setting means object storage, and not a local path."""
    return isinstance(name, str) and name.startswith(SCHEME)


def uri_in(path: PurePath | None) -> str | None:
    """The name that was given where a path is expected. A path has merged the two slashes.

    >>> uri_in(PurePath("s3://b/labels.csv")), uri_in(PurePath("s3/labels.csv"))
    ('s3://b/labels.csv', None)
    """
    return SCHEME + "/".join(path.parts[1:]) if path and path.parts[:1] == ("s3:",) else None


def is_plain(uri: str) -> bool:
    """Whether every server takes this name to mean the same bucket and key.

    >>> [is_plain(uri) for uri in ("s3://b/a b.jpg", "s3://b/a/../c", "s3://b//c", "s3://key:secret@b/c", "file:///c")]
    [True, False, False, False, False]
    """
    return bool(_BUCKET.match(uri)) and not _ODD_KEY.search(uri, len(SCHEME)) and len(uri.encode()) <= MAX_URI_BYTES


def as_prefix(text: str) -> str:
    """A prefix from the settings, without its last slash. Raises `ValueError`."""
    if not is_plain(prefix := text.removesuffix("/")):
        raise ValueError("write s3://bucket/prefix, with no '..'. The server and the keys go under `objects`")
    return prefix


def is_under(uri: str, prefix: str) -> bool:
    """
    >>> [is_under(uri, "s3://b/cam") for uri in ("s3://b/cam/1.jpg", "s3://b/camera/1.jpg", "s3://b/cam/../1.jpg")]
    [True, False, False]
    """
    return is_plain(uri) and f"{uri}/".startswith(f"{prefix}/")


def shown(uri: str) -> str:
    """A name for a message. Where it has the form of a URL with keys in it, those are left out.

    >>> shown("s3://key:se/cret@bucket/a.jpg"), shown("https://host/a.jpg?Signature=x"), shown("s3://b/a@2x.jpg")
    ("'s3://...@bucket/a.jpg'", "'https://host/a.jpg?...'", "'s3://b/a@2x.jpg'")
    """
    if not _BUCKET.match(uri):
        uri = re.sub(r"(?s)\?.*", "?...", re.sub(r"(?s)//.*@", "//...@", uri))
    return repr(uri)
