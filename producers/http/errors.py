"""The error with which the HTTP intake refuses a request."""


class RefusedError(Exception):
    """`reason` is a fixed word for programs; the message gives people the cause and the remedy."""

    def __init__(self, status: int, reason: str, detail: str) -> None:
        super().__init__(detail)
        self.status, self.reason = status, reason


def broker_down(cause: str) -> RefusedError:
    return RefusedError(
        503,
        "broker_unavailable",
        f"Kafka has not confirmed this request: {cause}. Send it again later; with the same ids and times, "
        "nothing counts twice.",
    )
