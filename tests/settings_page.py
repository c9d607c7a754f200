"""Writes the tables of docs/settings.md from the code: `python -m tests.settings_page`."""

import json
from pathlib import Path
from typing import Literal, get_args, get_origin

from pydantic import BaseModel

from lookback.core.settings import Settings

PAGE = Path(__file__).parents[1] / "docs/settings.md"
HEADING = "## Reference\n"


def table(section, prefix=""):
    lines = ["| Setting | Default | Meaning |", "| --- | --- | --- |"]
    for name, field in section.model_fields.items():
        if not isinstance(field.default, BaseModel):
            default = "" if field.default in (None, {}) else f"`{json.dumps(field.default).strip(chr(34))}`"
            meaning = " ".join(field.description.split())
            if get_origin(field.annotation) is Literal:
                meaning += f" One of {', '.join(f'`{choice}`' for choice in get_args(field.annotation))}."
            lines.append(f"| `{prefix}{name}` | {default} | {meaning} |")
    return "\n".join(lines)


def page():
    sections = {name: field.default for name, field in Settings.model_fields.items()}
    tables = [f"### `{n}`\n\n{table(type(s), f'{n}.')}" for n, s in sections.items() if isinstance(s, BaseModel)]
    return PAGE.read_text().partition(HEADING)[0] + HEADING + "\n" + "\n\n".join([table(Settings), *tables]) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page())
