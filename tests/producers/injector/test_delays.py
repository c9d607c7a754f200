import statistics
from collections import Counter

import pytest

from lookback.core.errors import LookbackError
from lookback.core.events import Label
from lookback.core.times import Ticks
from lookback.producers.injector.delays import DELAY_MODELS, Delays
from tests.support import settings_of

TICK = 100_000
EXAMPLES = {
    "none": "none:never=0",
    "fixed": "fixed:7",
    "uniform": "uniform:low=1s,high=9s",
    "exponential": "exponential:mean=3s",
    "lognormal": "lognormal:median=2s,sigma=1",
    "recorded": "recorded:",
    "burst": "burst:every=1s",
    "paper": "paper:p=0.4,d=10",
    "queue": "queue:p=0.4,d=10",
}


def labels(count, per_tick=1):
    return [Label(f"id{n}", n // per_tick * TICK, "cat", 0) for n in range(count)]


def delays(spec, truths, seed=0, second_task_tick=0):
    """Each label's delay in ticks."""
    model = Delays(settings_of(delay=spec, seed=seed), Ticks(0, TICK), second_task_tick)
    return [None if (due := model.due(truth)) is None else (due - truth.time) / TICK for truth in truths]


@pytest.mark.parametrize("name", DELAY_MODELS)
def test_a_delay_depends_on_the_seed_and_the_label_alone(name):
    truths = labels(300)
    drawn = delays(EXAMPLES[name], truths)
    assert drawn == delays(EXAMPLES[name], truths[::-1])[::-1]
    assert drawn[200:] == delays(EXAMPLES[name], truths[200:])
    assert all(delay is None or delay >= 0 for delay in drawn)
    assert (drawn == delays(EXAMPLES[name], truths, seed=1)) == (name in ("none", "recorded", "fixed", "burst"))


@pytest.mark.parametrize("name", DELAY_MODELS)
def test_a_share_of_labels_never_comes_and_the_rest_are_as_before(name):
    truths = labels(4000)
    pairs = zip(delays(EXAMPLES[name], truths), delays(f"{EXAMPLES[name]},never=0.25", truths), strict=True)
    outcomes = [(whole, lossy) for whole, lossy in pairs if whole is not None]
    assert all(lossy in (whole, None) for whole, lossy in outcomes)
    assert sum(lossy is None for _, lossy in outcomes) / len(outcomes) == pytest.approx(0.25, abs=0.025)


def test_the_distributions_have_their_parameters():
    truths = labels(20_000)
    assert set(delays("fixed:2s", truths[:9])) == set(delays("fixed:20", truths[:9])) == {20}
    assert statistics.quantiles(delays(EXAMPLES["uniform"], truths), n=4) == pytest.approx([30, 50, 70], rel=0.03)
    assert statistics.fmean(delays(EXAMPLES["exponential"], truths)) == pytest.approx(30, rel=0.03)
    quartiles = [20 * 2.71828**z for z in (-0.6745, 0, 0.6745)]
    assert statistics.quantiles(delays(EXAMPLES["lognormal"], truths), n=4) == pytest.approx(quartiles, rel=0.04)


def test_bursts_come_at_the_next_multiple():
    assert delays("burst:every=4", labels(6)) == [4, 3, 2, 1, 4, 3]


def test_the_paper_regime_spares_the_first_task_and_delays_whole_batches():
    drawn = delays("paper:p=0.4,d=100", labels(8000, per_tick=2), second_task_tick=500)
    assert set(drawn[:1000]) == {0}
    assert drawn[::2] == drawn[1::2]
    later = Counter(drawn[1000:])
    assert later.keys() == {0, 100}
    assert later[0] / later.total() == pytest.approx(0.4, abs=0.025)


def test_the_queue_regime_by_hand():
    # 0 1 2 wait. 3 finds three waiting, frees 0 and 1, and is dropped. 4 5 wait, 6 frees 2 and 4.
    # From 7 on, each batch goes at once and takes the oldest with it.
    assert delays("queue:p=1,d=2", labels(9), second_task_tick=7) == [3, 2, 4, None, 2, 2, None, 0, 0]


@pytest.mark.parametrize(
    ("spec", "words"),
    [
        ("slow", "Choose one of none, fixed"),
        ("fixed", "takes delay"),
        ("fixed:soon", "spelling|duration"),
        ("fixed:-3", "not a duration"),
        ("uniform:low=9s,high=1s", "low must not exceed high"),
        ("exponential:average=3s", "takes mean"),
        ("paper:p=40", "from 0 to 1"),
        ("fixed:3,never=2", "from 0 to 1"),
        ("burst:every=0", "longer than zero"),
    ],
)
def test_a_wrong_model_is_explained(spec, words):
    with pytest.raises(LookbackError, match=words):
        delays(spec, [])


@pytest.mark.parametrize("name", DELAY_MODELS)
def test_a_label_gets_the_same_delay_alone_as_among_others_of_its_time(name):
    truths, spec = labels(24, per_tick=4), f"{EXAMPLES[name]},never=0.25"
    assert delays(spec, truths) == [delays(spec, [truth])[0] for truth in truths]
