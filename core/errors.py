"""Three kinds of trouble, kept apart.

The user's mistake is a `LookbackError`: it ends the command with a message. A bad record is a
`BadRecordError`: it is rejected and the stream goes on. Anything else is our bug, and stops the process.
"""


class LookbackError(Exception):
    """Something the user can put right. The message gives the cause and the remedy."""


class DamagedRunError(LookbackError):
    """A run folder has lost a file, or part of one."""


class BadRecordError(Exception):
    """One input cannot be used. `reason` is a fixed word for grouping; the message is for people."""

    def __init__(self, reason: str, detail: str) -> None:
        super().__init__(detail)
        self.reason = reason


class StoppedError(Exception):
    """A stop was asked for during a wait. What was not yet committed is done again after a restart."""


def first_line(error: Exception) -> str:
    """The first line of a library's error, made safe to print: it may quote the bytes of a damaged file."""
    return ascii(str(error).partition("\n")[0].rstrip(". "))[1:-1]
