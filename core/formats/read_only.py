"""How a reader outside the learner names the checkpoint of a run that may be running."""

from pathlib import Path


def read_only_uri(path: Path) -> str:
    """`path` must be absolute. Without a log there is no writer, and then SQLite needs no right to make one."""
    mode = "mode=ro" if path.with_name(f"{path.name}-wal").exists() else "mode=ro&immutable=1"
    return f"{path.as_uri()}?{mode}"
