"""What the page may ask of one run folder. Each method gives the body of one route, and any thread may call it."""

import base64
import threading
from functools import partial
from pathlib import Path
from typing import Any

from lookback.analysis.dashboard.alerts import Alerts
from lookback.analysis.dashboard.health import folder_health, labels_biased
from lookback.analysis.dashboard.mistakes import read_mistakes
from lookback.analysis.dashboard.overview import TABLES, Overview
from lookback.analysis.dashboard.paging import Row, paged
from lookback.analysis.dashboard.pictures import archived_picture, find_archived, ledger_sources
from lookback.analysis.dashboard.series import figures, findings
from lookback.analysis.dashboard.unused_inputs import Reason, UnusedInputs
from lookback.analysis.runs.advice import has_archive, learns_from_archive
from lookback.core import times
from lookback.core.formats.run_file import RUN_FILE, read_run_file
from lookback.core.formats.view_files import (
    GALLERY_FILE,
    GALLERY_IMAGES,
    GALLERY_IMAGES_A_SOURCE,
    OVERVIEW_FILE,
    read_view,
)

_MISTAKES_A_PAGE, _SOURCES_A_PAGE, _ALERTS_A_PAGE = 12, 12, 10
_SMALL_SIDE, _LARGE_SIDE = 256, 1024
_DECODED_AT_ONCE = 2


class RunView:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._overview, self._version = Overview(), ""
        self._tables_version = ""
        self._alerts, self._unused = Alerts(folder), UnusedInputs(folder)
        self._lock, self._unused_lock = threading.Lock(), threading.Lock()
        self._decoding = threading.Semaphore(_DECODED_AT_ONCE)

    def status(self) -> dict[str, Any]:
        if not (self._folder / RUN_FILE).exists():
            return {"run": self._folder.name, "waiting": True}
        settings = read_run_file(self._folder)["settings"]
        about = {"live": settings["live"], "strategy": settings["strategy"], "budget": settings["budget"]}
        # An erasure writes the gallery once more after its checkpoint.
        version = f"{self._modified(OVERVIEW_FILE)} {self._modified(GALLERY_FILE)} {self._tables_modified()}"
        return {"run": self._folder.name, "version": version, **about, **folder_health(self._folder)}

    def figures(self, width_s: int | None) -> dict[str, Any]:
        settings = (run := read_run_file(self._folder))["settings"]
        window = times.parse_duration(settings["output"]["window"], tick := times.parse_duration(settings["tick"], 0))
        is_biased = labels_biased(self._folder)
        with self._lock:
            overview = self._current()
            now_s = times.now() / times.SECOND if settings["live"] else None
            found = figures(overview, max(window, tick) / times.SECOND, width_s, now_s)
            found |= {"findings": findings(overview, run, is_biased), "keeps_evicted": learns_from_archive(settings)}
        gallery = self._gallery()
        return found | {
            "thumbnails": self._shows_pictures(),
            "has_archive": has_archive(settings),
            "gallery": {"images": gallery["images"][:GALLERY_IMAGES], "mistakes": gallery["mistakes"]},
        }

    def mistakes(self, label: str | None, end: int | None) -> dict[str, Any]:
        with self._lock:
            overview = self._current()
            counts, through, renames = overview.mistakes(), overview.through["labels"], list(overview.renames)
        total = sum(counts.values()) if label is None else counts.get(label, 0)
        found = paged(
            total, end, _MISTAKES_A_PAGE, lambda page: read_mistakes(self._folder, through, renames, label, page)
        )
        return found | {"rows": self._with_pictures(found["rows"])}

    def sources(self, end: int | None) -> dict[str, Any]:
        """Sources with an open alert come first, and then all go by name."""
        with self._lock:
            overview, alerts = self._current(), self._alerts.read()
            rows: dict[str, Row] = {
                name: own.figures() | {"name": name, "alerts": 0, "open": [], "recent": []}
                for name, own in overview.sources.sums.items()
            }
            left_out, images = overview.sources.left_out, overview.counts["predictions"]
        for alert in alerts:
            if row := rows.get(alert["source"]):
                row["alerts"] += 1
                row["open"] += [alert["kind"]] if alert["ended"] is None else []
        for card in self._gallery()["images"]:
            if (row := rows.get(card.get("source", ""))) and len(row["recent"]) < GALLERY_IMAGES_A_SOURCE:
                row["recent"].append(card)
        listed = sorted(rows.values(), key=lambda row: (not row["open"], row["name"]))
        found = paged(len(listed), end, _SOURCES_A_PAGE, lambda page: listed[page.skip :][: page.size])
        return found | {"left_out": left_out, "nameless": images - left_out - sum(row["images"] for row in listed)}

    def alerts(self, end: int | None) -> dict[str, Any]:
        with self._lock:
            alerts = self._alerts.read()
        found = paged(len(alerts), end, _ALERTS_A_PAGE, lambda page: alerts[page.skip :][: page.size])
        return found | {"open": sum(alert["ended"] is None for alert in alerts)}

    def rejections(self, reason: Reason | None, end: int | None) -> dict[str, Any]:
        with self._unused_lock:
            return self._unused.page(reason, end)

    def image(self, id_: str) -> dict[str, Any]:
        """Whether the image has a picture, and the source and label that the archive has for it now."""
        return self._with_pictures([{"id": id_}])[0]

    def picture(self, id_: str, is_large: bool) -> bytes | None:
        if not self._shows_pictures():
            return None
        with self._decoding:
            found = archived_picture(self._folder, id_, _LARGE_SIDE if is_large else _SMALL_SIDE)
        return found or base64.b64decode(self._cards().get(id_, {}).get("jpeg") or "") or None

    def _with_pictures(self, rows: list[Row]) -> list[Row]:
        archived, cards = find_archived(self._folder, [row["id"] for row in rows]), self._cards()
        found, is_shown = [], self._shows_pictures()
        for row in rows:
            record, card = archived.get(row["id"]), cards.get(row["id"], {})
            known: Row = {key: card[key] for key in ("source", "confidence", "novelty", "similar") if key in card}
            known |= {"source": record.source, "standing": record.label} if record else {}
            found.append(known | row | {"picture": is_shown and bool(card.get("jpeg") or (record and record.has_file))})
        return found

    def _shows_pictures(self) -> bool:
        return bool(read_run_file(self._folder)["settings"]["output"].get("thumbnails", True))

    def _gallery(self) -> dict[str, list[Row]]:
        return read_view(self._folder / GALLERY_FILE) or {"images": [], "mistakes": []}

    def _cards(self) -> dict[str, Row]:
        """All that the gallery has of each image."""
        found: dict[str, Row] = {}
        gallery = self._gallery()
        for card in (*gallery["mistakes"], *gallery.get("explained", ()), *gallery["images"]):
            found[card["id"]] = found.get(card["id"], {}) | card
        return found

    def _current(self) -> Overview:
        """Call this with the lock held."""
        version, tables = self._modified(OVERVIEW_FILE), self._tables_modified()
        if version != self._version:
            saved = Overview.read(self._folder, partial(ledger_sources, self._folder))
            if not (saved.is_behind and self._version):  # Otherwise the one in memory covers more.
                self._overview = saved
        if (version, tables) != (self._version, self._tables_version):
            self._overview.catch_up()
            self._version, self._tables_version = version, tables
        return self._overview

    def _tables_modified(self) -> str:
        """The learner saves its overview less often than it adds parts."""
        return " ".join(map(self._modified, TABLES))

    def _modified(self, name: str) -> str:
        try:
            return str((self._folder / name).stat().st_mtime_ns)
        except FileNotFoundError:
            return "none"
