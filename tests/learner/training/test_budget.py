from fractions import Fraction

from hypothesis import given
from hypothesis import strategies as st

from lookback.learner.training.budget import Budget


def spend(budget, tick, wanted):
    made = min(budget.allowed(tick), wanted)
    for _ in range(made):
        budget.spend()
    return made


def test_a_budget_by_hand():
    quarter, whole, strict = Budget(Fraction(1, 4), True), Budget(Fraction(1), True), Budget(Fraction(1), False)
    assert [spend(quarter, tick, 9) for tick in range(8)] == [0, 0, 0, 1, 0, 0, 0, 1]
    assert quarter.next_tick() == 11
    assert [spend(whole, tick, 9) for tick in (0, 50, 51)] == [1, 2, 1]
    assert [spend(strict, tick, 9) for tick in (0, 50, 51)] == [1, 1, 1]


@given(st.fractions(0, 3, max_denominator=7), st.booleans(), st.lists(st.sampled_from([0, 0, 1, 9]), max_size=30))
def test_no_stretch_exceeds_its_budget_by_more_than_one_and_skipping_idle_ticks_changes_nothing(rate, carry, demand):
    every, skipping = Budget(rate, carry), Budget(rate, carry)
    made = [spend(every, tick, wanted) for tick, wanted in enumerate(demand)]
    assert made == [spend(skipping, tick, wanted) if wanted else 0 for tick, wanted in enumerate(demand)]
    assert all(sum(made[a:b]) <= rate * (b - a) + 1 for a in range(len(made)) for b in range(a, len(made) + 1))
