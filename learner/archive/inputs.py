"""Gives the classifier's input for archived images: as it is stored, or else made anew from the file."""

import contextlib
from collections.abc import Iterable

from lookback.core.errors import BadRecordError
from lookback.learner.archive.archive import Archive
from lookback.learner.archive.records import FILES, INPUTS
from lookback.learner.model.encoders.encoder import Encoder


def read_inputs(archive: Archive, encoder: Encoder, slots: Iterable[int], keep: bool = True) -> dict[int, bytes]:
    """The inputs of those slots that have a usable image. With `keep`, a costly input is stored for the next time."""
    wanted = dict.fromkeys(slots)
    inputs = archive.read(INPUTS, wanted)
    made = encode_files(archive, encoder, [slot for slot in wanted if slot not in inputs])
    if keep:
        for record in archive.records(made).values():
            if encoder.is_worth_keeping(record.size):
                archive.add_input(record, made[record.slot])
    return inputs | made


def encode_files(archive: Archive, encoder: Encoder, slots: list[int]) -> dict[int, bytes]:
    """Files are read one at a time, since each may have 20 MiB."""
    present: list[int] = []

    def files() -> Iterable[bytes]:
        for slot in slots:
            for file in archive.read(FILES, [slot]).values():
                present.append(slot)
                yield file

    decoded = {}
    for at, (_, decode) in enumerate(encoder.decode_each(files())):
        with contextlib.suppress(BadRecordError):  # A promoted model's own preprocessing may fail on an old image.
            decoded[present[at]] = decode()
    return dict(zip(decoded, encoder.encode(list(decoded.values())), strict=True))
