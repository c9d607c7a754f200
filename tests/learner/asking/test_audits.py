"""The audits are a fair sample however unevenly people label, and their interval holds."""

from itertools import islice

import numpy as np
import pytest

from lookback.core.asking.audit_estimate import Audit, estimate_from_audits, wilson_interval
from lookback.learner.asking.audits import Audits

IMAGES = 1000


def drawn(seed, audits_at):
    """The draws of a stream in which, after every 20 images, people take as many audits as `audits_at` says."""
    audits, draws = Audits(seed, 0.25, 128), {}
    for number in range(IMAGES):
        audits.add(str(number), audits.lot(str(number)))
        if number % 20 == 19:
            audits.cut(number + 1)
            for id_, (start, size, _) in list(islice(audits.upcoming(number + 1), audits_at(number))):
                audits.note_drawn(id_, start, size)
                assert start <= int(id_) < start + size
                assert int(id_) not in draws
                draws[int(id_)] = start, size
    return draws


SCHEDULES = {
    "steady": lambda number: 1,
    "eager at first": lambda number: 3 if number < 200 else number % 100 == 99,
    "all at the end": lambda number: 40 * (number == IMAGES - 1),
}


@pytest.mark.parametrize("schedule", SCHEDULES)
def test_the_interval_holds_while_an_overconfident_model_gets_worse(schedule):
    held, errors, widths = [], [], []
    for seed in range(100):
        rng = np.random.default_rng(seed)
        estimates = rng.beta(2, 0.6, IMAGES)
        right = rng.random(IMAGES) < estimates * np.linspace(1, 0.7, IMAGES)
        draws = drawn(seed, SCHEDULES[schedule])
        audits = [Audit(*stretch, True, right[at], estimates[at]) for at, stretch in draws.items()]
        _, _, accuracy, low, high = estimate_from_audits(audits, IMAGES, estimates.mean())
        held.append(low <= right.mean() <= high)
        errors.append(accuracy - right.mean())
        widths.append((high - low) / np.ptp(wilson_interval(right[list(draws)].mean(), len(draws))))
    assert np.mean(held) >= 0.9
    assert abs(np.mean(errors)) < 0.02
    assert np.mean(widths) < 1 or schedule == "eager at first"  # There, a plain interval would be wrong.


def test_images_after_the_last_audit_widen_the_interval():
    audits = [Audit(10 * n, 10, True, True, 0.95) for n in range(100)]
    assert estimate_from_audits(audits, 1000, 0.95).audit_low > 0.95
    assert estimate_from_audits(audits, 2000, 0.95).audit_low < 0.55
    later = [audit._replace(stretch=audit.stretch + 1000) for audit in audits]  # As after an upgrade.
    assert estimate_from_audits(later, 2000, 0.95).audit_low < 0.55


def test_unanswered_audits_are_counted_and_too_few_give_no_figure():
    audits = [Audit(0, 100, n < 4, True if n < 4 else None, 0.9) for n in range(9)]
    assert estimate_from_audits(audits, 100, 0.9) == (9, 5, None, None, None)


def test_what_is_remembered_is_bounded():
    audits = Audits(0, 0.25, 128)
    for number in range(40_000):
        audits.add(str(number), audits.lot(str(number)))
        if number % 500 == 0:
            audits.cut(number)
    assert len(audits.ids()) <= 3 * 128
    assert len(audits.state_dict()) <= 3


def test_a_restart_between_an_offer_and_its_draw_changes_nothing():
    audits, restarted = Audits(0, 0.25, 128), Audits(0, 0.25, 128)
    for number in range(600):
        audits.add(str(number), audits.lot(str(number)))
        if number == 299:
            audits.cut(300)
    restarted.load_state_dict(audits.state_dict())
    audits.cut(600)
    offered = list(islice(audits.upcoming(600), 40))
    for id_, (start, size, _) in offered[:20]:
        restarted.note_drawn(id_, start, size)
    restarted.cut(600)
    assert list(islice(restarted.upcoming(600), 20)) == offered[20:]
