"""Time label files of a million rows, from the file to labels matched with a million images, and files past a limit.

Each runs in a process of its own, whose memory includes the images' names. `--beside` names a checkout of commit
82752ea, which then reads the same files. Exits 1 if a target is missed. Needs Linux.
"""

import argparse
import contextlib
import json
import os
import resource
import subprocess
import sys
import tempfile
import time
from datetime import datetime, timedelta
from importlib import import_module
from pathlib import Path

MOST_S, MOST_MB = 10, 400
MOST_REFUSING_S, MOST_REFUSING_MB = 5, 500
READ = ("plain.csv", "times.csv", "day-first.csv", "stems.csv", "one-hot.csv", "plain.parquet", "plain.jsonl")
REFUSED = ("too-long.csv", "too-long.parquet")
_MODULES = ("core.settings.loading", "producers.datasets.collector", "producers.label_formats.files")
_MODULES_AT_82752EA = ("core.config", "producers.collection", "producers.label_files")


def write(path: Path, count: int) -> None:
    names, classes = (f"{n:07d}.jpg" for n in range(count)), [f"class {n}" for n in range(10)]
    labels = (classes[n % 10] for n in range(count))
    if path.suffix == ".parquet":
        import pyarrow as pa
        import pyarrow.parquet as pq

        same = pa.repeat("a", 20_000_000 if path.name in REFUSED else 0)
        pq.write_table(pa.table({"file": same or list(names), "label": same or list(labels)}), path)
        return
    rows = enumerate(zip(names, labels, strict=True))
    start, marks = datetime(2025, 1, 1), [",".join("01"[a == b] for a in range(10)) for b in range(10)]
    header, lines = {
        "plain.csv": ("file,label", (f"{name},{label}" for _, (name, label) in rows)),
        "times.csv": ("file,label,by,time", (f"{a},{b},ann,{start + timedelta(seconds=n)}" for n, (a, b) in rows)),
        "day-first.csv": (
            "file,label,time",
            (f"{a},{b},{start + timedelta(minutes=n):%d/%m/%Y %H:%M}" for n, (a, b) in rows),
        ),
        "stems.csv": ("id,label", (f"{name[:-4]},{label}" for _, (name, label) in rows)),
        "one-hot.csv": (f"file,{','.join(classes)}", (f"{name},{marks[n % 10]}" for n, (name, _) in rows)),
        "plain.jsonl": ("", (json.dumps({"file": name, "label": label}) for _, (name, label) in rows)),
        "too-long.csv": ("file,label", ("1.jpg,a\n" * 999 + "1.jpg,a" for _ in range(20_000))),
    }[path.name]
    with path.open("w") as file:
        file.write(f"{header}\n")
        file.writelines(f"{line}\n" for line in lines)


def measure(path: Path, count: int) -> None:
    """Prints the labels matched, the processor time and the peak memory. The images are only names."""
    import lookback

    lookback.__path__.insert(0, os.environ["PYTHONPATH"])  # That commit has no links to the root folders.
    from lookback.core.errors import LookbackError

    modules = _MODULES_AT_82752EA if Path(os.environ["PYTHONPATH"], "core/config.py").exists() else _MODULES
    loading, collecting, reading = (import_module(f"lookback.{name}") for name in modules)
    collector, matched = collecting.Collector(settings := loading.load_settings({}, variables=False), None), 0
    warnings = getattr(collector, "data_warnings", None) or collector.doubts
    for name in (f"{n:07d}.jpg" for n in range(count)):
        collector._ids.add(name)
        collector._images[name] = None
    started = time.process_time()
    with contextlib.suppress(LookbackError):
        matched = len(collector._join(reading.read_labels(path, settings, warnings)))
    print(matched, time.process_time() - started, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e6)


def child(step: str, path: Path, count: int, checkout: Path) -> list[float]:
    command = [sys.executable, "-P", __file__, "--step", step, "--rows", str(count), str(path)]
    printed = subprocess.check_output(command, env=os.environ | {"PYTHONPATH": str(checkout)})
    return list(map(float, printed.split()))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="*", default=[*READ, *REFUSED], help=", ".join([*READ, *REFUSED]))
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--beside", type=Path)
    parser.add_argument("--step", help=argparse.SUPPRESS)
    given = parser.parse_args()
    if given.step:
        {"write": write, "measure": measure}[given.step](Path(given.files[0]), given.rows)
        return 0
    here, met = Path(__file__).parents[1], True
    for name in given.files:
        with tempfile.TemporaryDirectory() as folder:
            count = 0 if name in REFUSED else given.rows
            child("write", path := Path(folder, name), count, here)
            matched, seconds, mb = child("measure", path, count, here)
            line = f"{name:<18}{matched:>10,.0f} matched {seconds:5.1f} s of CPU {mb:5,.0f} MB"
            if given.beside and count and (other := child("measure", path, count, given.beside))[0]:
                line += f"   beside {other[1]:5.1f} s {other[2]:5,.0f} MB: {other[1] / seconds:.1f} times as fast"
            print(line, flush=True)
        most_s, most_mb = (MOST_S, MOST_MB) if count else (MOST_REFUSING_S, MOST_REFUSING_MB)
        met &= matched == count and seconds <= most_s and mb <= most_mb
    return 0 if met else 1


if __name__ == "__main__":
    sys.exit(main())
