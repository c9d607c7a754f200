"""Installs each peer apart, once, under build/peers."""

import shutil
import subprocess
import sys
from pathlib import Path

from lookback._launch.kafka_jars import find_java

PEERS = Path(__file__).parents[1] / "peers"
_BUILT = Path(__file__).parents[2] / "build" / "peers"
FIRST_RELEASE = "82752ea"


def python_with(peer: str) -> Path:
    folder, uv = _BUILT / peer, [sys.executable, "-m", "uv", "--quiet"]
    if not folder.exists():
        subprocess.run([*uv, "venv", "--python", sys.executable, folder], check=True)
    wanted = ["--requirement", PEERS / f"{peer}.txt", "--compile-bytecode"]
    subprocess.run([*uv, "pip", "install", "--python", folder / "bin/python", *wanted], check=True)
    return folder / "bin/python"


def first_release() -> Path:
    """A folder in which `python -m lookback` runs that commit's code."""
    if not (folder := _BUILT / FIRST_RELEASE).exists():
        files = subprocess.run(["git", "archive", FIRST_RELEASE], cwd=PEERS.parents[1], capture_output=True, check=True)
        folder.mkdir(parents=True)
        subprocess.run(["tar", "-x"], input=files.stdout, cwd=folder, check=True)
        for name in ("analysis", "core", "learner", "processors", "producers"):
            (folder / "lookback" / name).symlink_to(f"../{name}")
        subprocess.run([sys.executable, "-m", "compileall", "-q", folder], check=True)
    return folder


def kafka_streams() -> list[str]:
    """The command that runs the join in Java."""
    jars = _BUILT / "kafka-streams"
    maven = shutil.which("mvn") or sys.exit("Kafka Streams is fetched with Maven: apt install maven")
    goal = ["dependency:copy-dependencies", f"-DoutputDirectory={jars}"]
    subprocess.run([maven, "--quiet", "--batch-mode", "--file", PEERS / "pom.xml", *goal], check=True)
    # Compiled beforehand, so that the compiler's memory does not count.
    javac = shutil.which("javac") or sys.exit("The join in Java needs a compiler: apt install default-jdk-headless")
    subprocess.run([javac, "-cp", f"{jars}/*", "-d", jars, PEERS / "StreamsJoin.java"], check=True)
    quiet = "-Dorg.slf4j.simpleLogger.defaultLogLevel=error"
    return [find_java(), "-Xmx512m", quiet, "-cp", f"{jars}:{jars}/*", "StreamsJoin"]
