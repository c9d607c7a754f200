"""The rows of `actions` in plain words."""

from collections.abc import Iterable, Mapping
from typing import Any

from lookback.analysis.text import counted, printable


def commands(rows: Iterable[Mapping[str, Any]]) -> list[dict[str, Any]]:
    """The rows without the snapshots. Neighbouring `forget` rows of one tick become one, with a count in `images`."""
    found: list[dict[str, Any]] = []
    for row in rows:
        last = found[-1] if found else {}
        if row["action"] == "forget" == last.get("action") and row["tick"] == last["tick"]:
            last["images"] += row.get("images", 1)
        elif row["action"] != "snapshot":
            found.append({"images": 1, **row})
    return found


def described(command: Mapping[str, Any]) -> str:
    """One of `commands` as a clause.

    >>> described({"action": "rename", "subject": "cta", "new_name": "cat"})
    'the class "cta" became "cat"'
    """
    subject, new_name = (printable(command.get(key) or "") for key in ("subject", "new_name"))
    images = command.get("images", 1)
    said = {
        "pause": "learning was paused",
        "resume": "learning went on",
        "rollback": f"the model went back to snapshot {command.get('snapshot')}",
        "confirm": "the labels that a rollback had undone were confirmed",
        "rename": f'the class "{subject}" became "{new_name}"',
        "forget": f'the image "{subject}" was forgotten'
        if images == 1
        else f"{counted(images, 'image')} were forgotten",
        "promote": f"a rebuilt model{f' ({subject})' if subject else ''} took over",
    }
    return said.get(command["action"], f"`{printable(command['action'])}` was carried out")
