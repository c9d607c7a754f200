"""Writes the tables of docs/settings.md and docs/commands.md from the code: `python -m tests.references`."""

import json
from pathlib import Path
from typing import Literal, get_args, get_origin

import typer
from pydantic import BaseModel

from lookback.cli.app import app
from lookback.core.settings.schema import Settings

DOCS = Path(__file__).parents[1] / "docs"
HEADING = "## Reference\n"
COMMANDS = typer.main.get_command(app).commands


def section_table(section, prefix=""):
    lines = ["| Setting | Default | Meaning |", "| --- | --- | --- |"]
    for name, field in section.model_fields.items():
        if not isinstance(field.default, BaseModel):
            default = "" if field.default in (None, {}) else f"`{json.dumps(field.default).strip(chr(34))}`"
            meaning = " ".join(field.description.split())
            if get_origin(field.annotation) is Literal:
                meaning += f" One of {', '.join(f'`{choice}`' for choice in get_args(field.annotation))}."
            lines.append(f"| `{prefix}{name}` | {default} | {meaning} |")
    return "\n".join(lines)


def settings():
    yield section_table(Settings)
    for name, field in Settings.model_fields.items():
        if isinstance(field.default, BaseModel):
            yield f"### `{name}`\n\n{section_table(type(field.default), f'{name}.')}"


def usage(parameter):
    if parameter.param_type_name == "argument":
        return parameter.metavar + "..." * (parameter.nargs != 1)
    return parameter.opts[0] if parameter.is_flag else f"{parameter.opts[0]} {parameter.metavar}"


def flag_line(parameter):
    notes = [parameter.help, "Required." * parameter.required]
    notes += [f"Default: {parameter.default}."] if parameter.default else []
    return f"- `{usage(parameter)}`: {' '.join(filter(None, notes))}"


def commands():
    """The flags of `run` are only named, since the settings explain them."""
    shared = [usage(parameter) for parameter in COMMANDS["run"].params]
    for name, command in COMMANDS.items():
        arguments = [usage(p) for p in command.params if p.param_type_name == "argument"]
        flags = [p for p in command.params if p.param_type_name != "argument" and not p.hidden]
        text = " ".join(command.help.split())
        if len(own := [p for p in flags if usage(p) not in shared]) < len(flags) - len(shared) / 2:
            taken = ", ".join(f"`{one}`" for one in shared) if name == "run" else "the flags of `run`"
            flags, text = own, f"{text} It takes {taken}."
        yield f"### `lookback {' '.join([name, *arguments])}`\n\n{text}"
        if flags:
            yield "\n".join(map(flag_line, flags))


PAGES = {"settings.md": settings, "commands.md": commands}


def page(name):
    return "\n\n".join([(DOCS / name).read_text().partition(HEADING)[0] + HEADING.strip(), *PAGES[name]()]) + "\n"


if __name__ == "__main__":
    for name in PAGES:
        (DOCS / name).write_text(page(name))
