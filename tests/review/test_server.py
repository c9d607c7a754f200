"""The labeling server's routes, against a real learner."""

import contextlib
import io
import json
import shutil
from pathlib import Path
from urllib.parse import quote

import pytest
from PIL import Image

from lookback._review.server import listen_for_people
from lookback.core.asking.desk import Desk, Given
from lookback.core.asking.listing import Listing
from lookback.core.errors import LookbackError
from lookback.core.formats.view_files import LISTING_FILE
from tests.review.bench import KINDS, Person, drop_photos, learning, request, serving, standing, truth
from tests.support import wait_for

FIRST, SECOND, THIRD = (f"été {n}.png" for n in (40, 41, 42))
LIMIT = {"model__max_classes": 4}


@pytest.fixture(scope="module")
def stopped(tmp_path_factory):
    """Photos and their run, which has had the first six labels from a file."""
    folder = tmp_path_factory.mktemp("review")
    (file := folder / "labels.csv").write_text(
        "file,label\n" + "".join(f"été {n}.png,{KINDS[n % 3]}\n" for n in range(6))
    )
    with learning(drop_photos(folder / "photos", 90), folder / "run", labels=file, **LIMIT):
        wait_for(lambda: len(standing(folder / "run")) == 6, "the labels")
    return folder


@pytest.fixture
def run(stopped, tmp_path):
    return shutil.copytree(stopped / "run", tmp_path / "run")


@pytest.fixture
def port(run):
    with serving(run) as port:
        yield port


@pytest.fixture
def ann(port):
    return Person(port, "Ann")


@pytest.fixture
def ben(port):
    return Person(port, "Ben")


@pytest.fixture
def learner(stopped, run, tmp_path):
    """Resumes the run once it is entered."""
    shutil.copy2(stopped / "labels.csv", tmp_path)
    return learning(stopped / "photos", run, labels=tmp_path / "labels.csv", **LIMIT)


def ids(offers):
    return {offer["id"] for offer in offers}


def desk_labels(run):
    with contextlib.closing(Desk(run)) as desk:
        return [answer.label for answer in desk.answers_after(0)]


def test_two_people_get_different_images_and_a_skipped_one_goes_to_the_other(ann, ben):
    hers, his = ids(ann.take(10)), ids(ben.take(100))
    assert (len(hers), len(his), hers & his) == (10, 74, set())
    ann.post("give-back", ids=(skipped := sorted(hers)[:3]))
    assert ann.take(10, unwanted=skipped) == []
    assert ids(ben.take(10)) == set(skipped)
    assert ann.pulse(held=sorted(hers))["lost"] == skipped


def test_no_route_shows_the_guess_at_an_audit(run, ann):
    audits = [offer for offer in ann.take(100) if offer["reason"] == "audit"]
    guesses = {offer.id: offer.predicted for offer in Listing.read(run).audits}
    assert len(audits) > 5
    assert all(guesses[id_] for id_ in ids(audits))
    for offer in audits + ann.pulse(held=sorted(ids(audits)))["offers"]:
        assert (offer["predicted"], offer["confidence"], offer["similar"]) == (None, None, [])

    gallery = json.loads((run / ".gallery.json").read_text())
    audit = audits[0]["id"]
    gallery["images"][0] |= {"id": audit, "predicted": "ant", "confidence": 0.9}
    (run / ".gallery.json").write_text(json.dumps(gallery))
    assert not ids(audits) & ids(ann.get("/figures")["gallery"]["images"])
    assert ann.get(f"/image?id={quote(audit)}").keys() == {"id", "picture"}
    ann.answer(audit, "bee")
    assert audit in ids(ann.get("/figures")["gallery"]["images"])


def test_the_curve_scores_only_answered_audits_against_the_guess_at_their_handout(run, ann):
    offers, guesses = ann.take(100), {offer.id: offer.predicted for offer in Listing.read(run).audits}
    skipped, *audits = [offer["id"] for offer in offers if offer["reason"] == "audit"][:9]
    ann.post("give-back", ids=[skipped])
    ann.answer(offers[0]["id"], "ant")
    for at, id_ in enumerate(audits):
        ann.answer(id_, guesses[id_] if at < 6 else "dog")
    curve = ann.get("/review/curve")
    (point,) = curve["points"]
    assert (curve["unanswered"], point["labels"], point["audits"], point["accuracy"]) == (1, 6, 8, 0.75)
    assert (point["low"], point["high"]) == pytest.approx((0.409, 0.929), abs=0.001)


def test_an_answer_that_is_sent_twice_counts_once(run, ann, ben):
    ben.answer(FIRST, "ant")
    first = ann.answer(FIRST, "bee", key="once")
    assert ann.answer(FIRST, "bee", key="once") == first
    assert "refused" in ann.answer(SECOND, "bee", key="once")
    assert desk_labels(run) == ["ant", "bee"]


def test_both_people_are_told_that_the_later_answer_stands(ann, ben):
    mine = ann.answer(FIRST, "ant")
    assert "replaced Ann's label “ant”" in ben.answer(FIRST, "bee")["note"]
    ann.pulse(), ann.pulse(), ben.pulse()
    assert ann.notices == [f"{FIRST}: Your “ant” was replaced by Ben's label “bee”, which came later."]
    assert ben.notices == []
    assert "Ben's label “bee” came later" in ann.answer(FIRST, undoes=mine["key"])["refused"]


def test_undo_restores_what_stood_before_step_by_step(ann):
    steps = [ann.answer("été 0.png", label) for label in ("bee", "cat")]
    assert "replaced the label “ant”" in steps[0]["note"]
    assert [ann.answer("été 0.png", undoes=step["key"])["label"] for step in reversed(steps)] == ["bee", "ant"]
    both = [{"key": "a", "id": FIRST, "label": "ant"}, {"key": "b", "id": FIRST, "undoes": "a"}]
    assert [result["label"] for result in ann.post("answers", answers=both)["results"]] == ["ant", None]
    assert FIRST in ids(ann.take(100))


def test_a_label_is_checked_before_it_is_saved(run, ann):
    assert "1 to 256 characters" in ann.answer(FIRST, "x" * 257)["refused"]
    assert "1 to 256 characters" in ann.answer(FIRST, " ")["refused"]
    assert "no record" in ann.answer("another.png", "ant")["refused"]
    assert "saved as “ant”" in ann.answer(FIRST, " ANT")["note"]
    assert ann.answer(SECOND, "tin can")["note"] is None
    assert ann.answer(THIRD, "Tin  Can")["label"] == "tin can"
    assert "model.max_classes" in ann.answer(THIRD, "fifth")["refused"]
    assert desk_labels(run) == ["ant", "tin can", "tin can"]
    assert ann.pulse()["classes"] == [["ant", 2], ["bee", 2], ["cat", 2], ["tin can", 0]]


def test_answers_wait_for_the_learner_outlast_a_save_of_the_label_file_and_are_followed_up(run, ann, learner, tmp_path):
    assert ann.pulse()["learner"]["state"] == "stopped"
    ann.answer("été 0.png", "cat"), ann.answer(FIRST, "fourth")
    with contextlib.closing(Desk(run)) as desk:  # As if another way in had taken the last class after the check.
        desk.answer([Given("late", THIRD, "fifth")], "Ann")
    with learner:
        wait_for(lambda: ann.pulse()["checked_after"] == 3, "the learner's verdicts")
        with (tmp_path / "labels.csv").open("a") as file:
            file.write(f"{SECOND},cat\n")
        wait_for(lambda: SECOND in standing(run), "the next save")
    assert [standing(run).get(id_) for id_ in ("été 0.png", FIRST, THIRD)] == ["cat", "fourth", None]
    (notice,) = ann.notices
    assert notice.startswith(f"{THIRD}: Your “fifth” does not stand.")
    assert "model.max_classes" in notice


def test_a_wrong_answer_comes_back_once_as_a_suspect(run, ann, learner):
    answers = [{"key": f"{n}", "id": f"été {n}.png", "label": truth(f"été {n}.png")} for n in range(41, 90)]
    ann.post("answers", answers=[*answers, {"key": "wrong", "id": FIRST, "label": "ant"}])
    with learner:
        wait_for(lambda: FIRST in {offer.id for offer in Listing.read(run).suspects}, "the suspect")
    (suspect,) = [offer for offer in ann.take(100) if offer["id"] == FIRST]
    assert (suspect["reason"], suspect["label"], suspect["predicted"]) == ("suspect", "ant", "bee")
    assert ann.pulse(held=[FIRST])["lost"] == []
    ann.answer(FIRST, "ant")
    assert ann.take(100) == []


def test_a_stopped_run_is_renamed_and_listed_anew(run, ann):
    ann.answer(FIRST, "bee")
    assert ann.post("rename", old="bee", new="Ant") == {"would_merge": "ant"}
    assert ann.post("rename", old="bee", new="wasp") == {"name": "wasp"}
    assert "no class 'bee'" in ann.post("rename", old="bee", new="fly")["error"]
    assert not (run / LISTING_FILE).exists()
    wait_for(lambda: ann.pulse()["is_ready"], "the listing")
    assert ann.get("/review/examples?label=wasp")["ids"] == [FIRST, "été 4.png", "été 1.png"]
    assert "saved as “wasp”" in ann.answer(SECOND, "bee")["note"]


def test_only_the_runs_own_images_are_served(stopped, port):
    for id_ in ("été 0.png", FIRST):
        assert Image.open(io.BytesIO(request(port, f"/review/picture?id={quote(id_)}").data)).format == "JPEG"
    for id_ in ("run.json", str(stopped / "photos" / FIRST), f"../photos/{FIRST}"):
        assert request(port, f"/review/picture?id={quote(id_)}").status == 404


@pytest.mark.parametrize(
    ("changes", "headers", "status"),
    [
        ({}, {"Origin": "http://other.example"}, 403),
        ({}, {"Origin": "null"}, 403),
        ({}, {"Sec_Fetch_Site": "same-site"}, 403),
        ({}, {"Host": "other.example", "Origin": "http://other.example", "Sec_Fetch_Site": "same-origin"}, 403),
        ({}, {"Content_Type": "text/plain"}, 415),
        ({"run": "another"}, {}, 409),
        ({"answers": [{"id": 3}]}, {}, 400),
    ],
)
def test_a_request_that_is_not_the_pages_own_saves_nothing(run, port, changes, headers, status):
    body = {"person": "Ann", "answers": [{"key": "a", "id": FIRST, "label": "ant"}]}
    assert request(port, "/review/answers", body | changes, **headers).status == status
    assert desk_labels(run) == []


def test_a_token_guards_all_of_the_run_and_is_required_beyond_loopback(run):
    with pytest.raises(LookbackError, match="requires a token"):
        listen_for_people("0.0.0.0", 0, None)
    guarded = ["/dashboard", "/figures", "/review/curve", "/review/examples", f"/review/picture?id={quote(FIRST)}"]
    with serving(run, "secret") as port:
        assert {request(port, path).status for path in guarded} == {401}
        assert request(port, "/review/pulse", {"person": "Ann"}, Authorization="Bearer wrong").status == 401
        assert {request(port, path).status for path in ("/", "/health", "/review/assets/main.js")} == {200}
        assert request(port, "/review/login", {"token": "wrong"}).status == 401
        cookie = request(port, "/review/login", {"token": "secret"}).headers["Set-Cookie"]
        assert "secret" not in cookie
        for shown in ({"Cookie": cookie.partition(";")[0]}, {"Authorization": "Bearer secret"}):
            assert {request(port, path, Host="lab.example", **shown).status for path in guarded} == {200}
            assert request(port, "/figures", Sec_Fetch_Site="cross-site", **shown).status == 403


def test_a_replay_of_the_first_format_takes_no_labels(tmp_path):
    run = shutil.copytree(Path(__file__).parents[1] / "fixtures/format-1/mlp", tmp_path / "replay")
    with serving(run) as port:
        ann = Person(port, "Ann")
        assert ann.pulse()["is_replay"]
        assert "replay" in ann.post("answers", answers=[{"key": "a", "id": "0", "label": "ant"}])["error"]
        assert ann.get("/review/examples?label=0") == {"ids": [], "next": None}
    assert not (run / "desk.sqlite").exists()
