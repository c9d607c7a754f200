"""Late corrections and erasures in `lookback run --watch`, with no Kafka."""

import io

from PIL import Image

from harness.audit import Sent, audit_archive, unlearned
from tests.chaos import holders
from tests.pipeline.test_watching import drop, running, save, standing
from tests.support import command, picture, rows, wait_for


def watching(folder, *settings):
    settings = "files.settle=200ms", "output.checkpoint=200ms", "model.classifier=lda", *settings
    flags = ["--data", folder / "photos", "--labels", folder / "labels.csv", "--out", folder / "run"]
    return running("--watch", *flags, *(f"--set={one}" for one in settings))


def test_a_correction_counts_after_the_wait_though_its_photo_is_gone(tmp_path):
    photos, file, out = tmp_path / "photos", tmp_path / "labels.csv", tmp_path / "run"
    drop(photos, [0])
    save(file, {0: "cat"})
    with watching(tmp_path, "wait=1s"):
        wait_for(lambda: rows(out, "labels"), "the label")
        drop(photos, [1])
        wait_for(lambda: rows(out, "expired"), "a later photo's wait to be over")
        (photos / "été 0.png").unlink()
        save(file, {0: "dog"})
        wait_for(lambda: standing(out) == {"été 0.png": "dog"} and not unlearned(out), "the correction to be learned")
    assert not audit_archive({"été 0.png": Sent(picture(0), "dog")}, out)


def test_a_photo_that_is_forgotten_while_it_waits_leaves_no_bytes_in_the_run_folder(tmp_path):
    photos, file, out = tmp_path / "photos", tmp_path / "labels.csv", tmp_path / "run"
    drop(photos, range(3))
    traces = picture(1, 1), Image.open(io.BytesIO(picture(1, 1))).tobytes()
    with watching(tmp_path):
        wait_for(lambda: len(rows(out, "predictions")) == 3, "the predictions")
        assert all(holders(out, trace) for trace in traces)
        assert "Erased 1" in command("forget", out, "été 1.png").stdout
        assert not any(holders(out, trace) for trace in traces)
        save(file, {0: "cat", 1: "dog", 2: "cat"})  # The photo is still in its folder, so the watcher reads it again.
        wait_for(lambda: len(rows(out, "labels")) == 2 and rows(out, "rejected"), "the labels")
    assert [(row["id"], row["reason"]) for row in rows(out, "rejected")] == [("été 1.png", "forgotten")]
    assert not any(holders(out, trace) for trace in traces)
