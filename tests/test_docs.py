"""The manual agrees with the code."""

import re
from pathlib import Path

import pytest

from tests import settings_page

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def test_the_settings_reference_is_current():
    assert settings_page.PAGE.read_text() == settings_page.page(), "Run: python -m tests.settings_page"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_leads_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


def test_every_guarantee_names_a_test_that_exists():
    named = set(re.findall(r"`(test_\w+)`", (ROOT / "docs/guarantees.md").read_text()))
    source = "".join(path.read_text() for path in ROOT.glob("tests/**/test_*.py"))
    assert named
    assert not named - set(re.findall(r"def (test_\w+)", source))


def test_every_reason_for_a_rejection_is_explained():
    folders = ("core", "learner", "processors", "producers")
    source = "".join(path.read_text() for folder in folders for path in ROOT.glob(f"{folder}/**/*.py"))
    reasons = set(re.findall(r'BadRecordError\(\s*"(\w+)"', source))
    assert reasons
    assert not reasons - set(re.findall(r"`(\w+)`", (ROOT / "docs/topics.md").read_text()))
