"""Spans of time as people read them."""

_SPANS = [("d", 86_400.0), ("h", 3600.0), ("min", 60.0), ("s", 1.0)]


def describe_span(seconds: float) -> str:
    """
    >>> describe_span(0), describe_span(0.25), describe_span(90), describe_span(86_400 * 365)
    ('0 s', '250 ms', '1.5 min', '365 d')
    """
    unit, span = time_unit(seconds)
    return f"{float(f'{seconds / span:.3g}'):g} {unit}"


def time_unit(seconds: float) -> tuple[str, float]:
    """The largest unit that fits into `seconds`, and that unit's length in seconds."""
    return next(((unit, span) for unit, span in _SPANS if seconds >= span), ("ms", 0.001) if seconds else ("s", 1))
