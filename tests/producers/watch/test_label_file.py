"""What a watched label file tells the user."""

import time

from lookback.core.clock import Clock
from lookback.producers.watch.label_file import LabelFile
from tests.producers.label_files import saved
from tests.support import settings_of, wait_for


def test_a_file_in_object_storage_is_named_and_not_its_copy(tmp_path):
    uri, copy = "s3://bucket/labels.csv", saved(tmp_path, b"file,label\na.png,caf\xe9\n")
    file = LabelFile(copy, settings_of(data=tmp_path, watch=True, labels=uri), Clock())
    wait_for(lambda: file.new_rows(time.time_ns()) or file.problem, "the refusal", 10)
    assert f"{uri} is not UTF-8" in file.problem and str(tmp_path) not in file.problem
