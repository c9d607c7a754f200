import pytest

from lookback.producers.datasets.load import load_dataset
from lookback.producers.replay.plan import make_plan
from tests.analysis.report.factory_run import PHOTOS, write_files
from tests.support import settings_of


@pytest.mark.parametrize("delay", ["none", "recorded"])
def test_every_row_of_the_files_is_sent_or_counted(tmp_path, delay):
    files = write_files(tmp_path)
    with files["labels"].open("a") as labels, files["data"].open("a") as manifest:
        labels.write("missing.png,other,2025-03-02\nmissing.png,,2025-03-03\n")
        manifest.write("7.png,2025-03-01,again\n")
    settings = settings_of(**files, delay=delay, holdout=0.1, limit=300)
    plan = make_plan(load_dataset(settings), settings)
    images, labels = plan.inputs["unsent"].values()
    assert plan.inputs["labels"] == sum(len(batch.truth) for batch in plan.batches())
    assert plan.inputs["labels"] + sum(labels.values()) == len(files["labels"].read_text().splitlines()) - 1
    assert images == {"left_out": PHOTOS - 300 - len(plan.holdout), "repeated": 1, "rejected": 1}
    assert min(labels.values()) > 0
