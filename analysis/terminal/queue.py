"""Images from the queue as a table, as CSV or as JSON Lines."""

import codecs
from collections.abc import Sequence

from lookback.analysis.feed.cells import csv_line, inert, json_line
from lookback.analysis.text import counted, percent, printable
from lookback.core.asking.listing import Listing, Offer
from lookback.core.asking.public import public_fields

_CSV_COLUMNS = ("id", "label", "reason", "suggestion", "confidence", "source")


def as_json_lines(offers: Sequence[Offer]) -> bytes:
    return b"".join(json_line(public_fields(offer)) for offer in offers)


def as_csv_file(offers: Sequence[Offer]) -> bytes:
    """With its `label` column filled in, this is a label file. A suspect has its label there, so that it is kept."""
    rows = [fields | {"suggestion": fields["predicted"]} for fields in map(public_fields, offers)]
    lines = [csv_line({name: row[name] for name in _CSV_COLUMNS}) for row in rows]
    return b"".join([codecs.BOM_UTF8, f"{','.join(_CSV_COLUMNS)}\n".encode(), *lines])


def csv_warning(offers: Sequence[Offer]) -> str:
    changed = [text for offer in offers for text in (offer.id, offer.label) if text and inert(text) != text]
    return (
        ""
        if not changed
        else (
            f"To keep a spreadsheet from running them, {counted(len(changed), 'name')} had to be changed, as to "
            f"{printable(inert(changed[0]))}. Change them back before you use the file as labels, or use --json."
        )
    )


def as_table(offers: Sequence[Offer]) -> bytes:
    rows = [("Image", "Reason", "Suggestion", "Source")]
    for fields in map(public_fields, offers):
        note = f"labeled {fields['label']}" if fields["label"] else percent(fields["confidence"])
        suggestion = f"{fields['predicted']} ({note})" if fields["predicted"] else ""
        rows.append(
            (printable(fields["id"]), fields["reason"], printable(suggestion), printable(fields["source"] or ""))
        )
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = ["  ".join(map(str.ljust, row, widths)).rstrip() + "\n" for row in rows]
    return "".join(lines).encode() if offers else b""


def why_few(count: int, leased: int, listing: Listing) -> str:
    text = f"The queue has {'only ' + counted(count, 'such image') if count else 'no such image'} now."
    if others := max(leased - count, 0):
        text += f" {others:,} were handed out before, and come back after ask.lapse unless they get a label."
    return text if listing.is_complete else f"{text} The learner is still looking, so ask again in a moment."
