"""Merges the small Parquet parts of a stopped run."""

from pathlib import Path

from lookback.core.formats.run_file import read_run_file
from lookback.learner.storage import merging, parts
from lookback.learner.storage.folder import open_store


def compact(folder: Path) -> tuple[int, int]:
    """Returns the number of parts before and after. The rows and their order stay, and the run can go on."""
    read_run_file(folder)
    with open_store(folder) as store:
        before = len(store.listed_parts())
        while merges := merging.all_merges(store.listed_parts()):
            for merge in merges:
                merging.draft(folder, merge)
            store.commit_merges(merges)
            parts.discard_replaced(folder)
        store.database.execute("VACUUM")  # Gives back the space of pruned ledger entries.
        return before, len(store.listed_parts())
