"""Audited accuracy, and what is said of figures that the queue has biased."""

import numpy as np
import pytest

import lookback
from lookback.analysis.dashboard.health import folder_health
from lookback.analysis.report.comparison import compare_runs
from lookback.analysis.terminal import health
from lookback.analysis.terminal.run import describe
from lookback.core.asking.audit_estimate import Audit, AuditEstimate, estimate_from_audits
from tests.analysis.folders import make_run, rows, stream
from tests.analysis.runs.test_advice import said
from tests.support import encoded, run_embedded

LIVE = {"finished": False, "settings": {"live": True, "broker": "local"}}


def asked(images=2000, wrong_every=5):
    """Every 7th image is an audit, and the queue chose nearly all the other mistakes. Nothing else has a label."""
    classes = [str(n // 3 % 4) for n in range(images)]
    tables = stream(classes, [name if n % wrong_every else "x" for n, name in enumerate(classes)])
    for prediction in tables["predictions"]:
        prediction["estimate"] = 0.75
    draw = {"reason": "audit", "chance": 1 / 7, "stretch": 0, "stretch_images": images}
    asks = {n: draw if n % 7 == 0 else {"reason": "unsure"} for n in range(images) if not (n % 7 and n % wrong_every)}
    tables["asks"] = [{"id": str(n), "tick": n} | ask for n, ask in asks.items()]
    tables["labels"] = [tables["labels"][n] for n in asks]
    return tables


def patterns():
    rng = np.random.default_rng(0)
    looks = rng.integers(0, 256, (3, 8, 8))
    for n in range(250):
        pixels = (looks[n % 3] + rng.normal(0, 90, (8, 8))).clip(0, 255).astype(np.uint8)
        yield {"id": str(n), "image": encoded(pixels), "label": str(n % 3)}


def test_the_estimate_takes_each_draw_once_with_its_standing_label_under_todays_names(tmp_path):
    tables = stream(["truth"] * 12, ["cta"] * 7 + [None] + ["cat"] * 4)
    for n, prediction in enumerate(tables["predictions"]):
        prediction["estimate"] = None if n == 7 else 0.5 + n / 32
    tables["actions"] = rows("tick action subject new_name", (8, "rename", "cta", "cat"))
    labels = [(str(n), 9, "cat", 0) for n in (0, 1, 2, 3, 4, 5, 7, 9)]
    tables["labels"] = rows("id tick label revision", *labels, ("4", 10, "dog", 1), ("5", 10, None, 1))
    draws = [(id_, 8, "audit", 0.5, 0, 12) for id_ in [*"01234567", "never predicted"]]
    others = ("0", 9, "audit", None, None, None), ("9", 9, "unsure", None, None, None), ("10", 9, "unsure", *[None] * 3)
    tables["asks"] = rows("id tick reason chance stretch stretch_images", *draws, *others)

    summary = make_run(tmp_path, **tables).summary()

    audits = [Audit(0, 12, True, n < 4, 0.5 + n / 32) for n in range(5)] + [Audit(0, 12, True, None, None)]
    expected = estimate_from_audits(audits + [Audit(0, 12, False, None, None)] * 3, 12, 0.5 + 59 / 11 / 32)
    assert expected[:2] == (9, 3)
    assert [summary[key] for key in AuditEstimate._fields] == pytest.approx(expected)
    assert (summary["chosen_labels"], summary["labels_biased"]) == (1, True)


@pytest.mark.parametrize("is_live", [False, True])
@pytest.mark.parametrize("is_weak", [False, True])
def test_chosen_labels_make_no_good_model_look_weak(tmp_path, is_live, is_weak):
    tables = asked(wrong_every=1 if is_weak else 2, images=4000)
    if is_weak:
        tables["labels"] = tables["labels"][:3000]
    run = make_run(tmp_path, **tables | ({"truth": []} | LIVE if is_live else {}))
    assert run.summary()["observed_accuracy"] < 0.2
    terminal, report, dashboard = said(run)
    for text in (terminal, report):
        assert ("Every accuracy but the audited one is" if is_live else "Observed accuracy is") in text
        assert ("--preset photos" in text) == is_weak
        assert ("Audits with no label: 143 of 572" in text) == is_weak
    assert ("Lowest recall, biased" in terminal) == is_live
    assert not dashboard


def test_no_live_run_is_ranked_on_images_that_a_queue_chose(tmp_path):
    ours = asked() | {"truth": []}
    theirs = ours | {"asks": [], "predictions": asked(wrong_every=11)["predictions"]}
    page = compare_runs([make_run(tmp_path / "ours", **ours, **LIVE), make_run(tmp_path / "theirs", **theirs, **LIVE)])
    assert "the queue of ours chose" in " ".join(page.answer)
    assert "is ahead" not in " ".join(page.answer)


def test_a_replay_has_the_same_estimate_in_its_status_and_does_not_score_its_model_on_chosen_labels(tmp_path, caplog):
    settings = {"ask__share": 0.2, "ask__audit": 0.5, "model__classifier": "lda", "delay": "none", "batch": 50}
    run = lookback.open_run(run_embedded(tmp_path / "run", data=f"{__name__}:patterns", **settings))
    summary, status = run.summary(), folder_health(run.path)
    assert summary["audit_accuracy"] is not None
    for key in (*AuditEstimate._fields, "labels_biased"):
        assert status["learner"][key] == pytest.approx(float(summary[key]), abs=1e-6)
    for text in (health.describe(status), describe(run)):
        assert f"95% interval {summary['audit_low']:.1%} to {summary['audit_high']:.1%}" in text
    assert summary["model_accuracy"] is None
    assert "the queue chose" in status["estimate_doubt"]
    assert "For more, lower --batch" in caplog.text
