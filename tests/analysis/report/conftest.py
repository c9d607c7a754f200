import pytest

from lookback.analysis.report import chart_style


@pytest.fixture
def undrawn(monkeypatch: pytest.MonkeyPatch) -> None:
    """Saves the time of drawing, in a test that reads only text."""
    monkeypatch.setattr(chart_style, "render", lambda chart, kinds, narrow=False: dict.fromkeys(kinds, b""))
