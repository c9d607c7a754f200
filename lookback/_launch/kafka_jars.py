"""Finds Java and Apache Kafka's jars."""

import logging
import os
import re
import shutil
import subprocess
import tempfile
from pathlib import Path

from filelock import FileLock
from platformdirs import user_cache_path

from lookback.core.errors import LookbackError

logger = logging.getLogger(__name__)

KAFKA_VERSION = "4.3.1"
_OLDEST_JAVA = 17
_OTHER_WAYS = "Or drop --broker to run without Kafka, or give --broker HOST:PORT."
_POM = f"""<project>
  <modelVersion>4.0.0</modelVersion>
  <groupId>lookback</groupId><artifactId>kafka</artifactId><version>1</version>
  <dependencies>
    <dependency>
      <groupId>org.apache.kafka</groupId><artifactId>kafka_2.13</artifactId><version>{KAFKA_VERSION}</version>
    </dependency>
    <dependency><groupId>org.slf4j</groupId><artifactId>slf4j-simple</artifactId><version>1.7.36</version></dependency>
  </dependencies>
</project>
"""


def find_java() -> str:
    home = os.environ.get("JAVA_HOME")
    java = (shutil.which("java", path=Path(home, "bin")) if home else None) or shutil.which("java")
    output = subprocess.run([java, "-version"], capture_output=True, text=True).stderr if java else ""
    version = re.search(r'version "(?:1\.)?(\d+)', output)
    if not java or not version or int(version[1]) < _OLDEST_JAVA:
        found = f"{java} is Java {version[1]}" if version else "there is no working `java` on PATH or in JAVA_HOME"
        raise LookbackError(
            f"A local Kafka needs Java {_OLDEST_JAVA} or later, and {found}. Install it, as with "
            f"`apt install openjdk-17-jre-headless`. {_OTHER_WAYS}"
        )
    return java


def find_jars() -> Path:
    """The folder of Kafka's jars: in KAFKA_HOME, or else fetched once with Maven."""
    if home := os.environ.get("KAFKA_HOME"):
        if not any(Path(home, "libs").glob("kafka_*.jar")):
            raise LookbackError(f"KAFKA_HOME is {home}, which has no libs/kafka_*.jar. Correct it or unset it.")
        return Path(home, "libs")
    jars = user_cache_path("lookback") / f"kafka-{KAFKA_VERSION}"
    with FileLock(f"{jars}.lock"):
        if not jars.exists():
            _fetch(jars)
    return jars


def _fetch(jars: Path) -> None:
    maven = shutil.which("mvn")
    if not maven:
        raise LookbackError(
            "A local Kafka needs Kafka's jars. Install Maven, as with `apt install maven`, and Lookback fetches "
            f"them; or set KAFKA_HOME to an unpacked Kafka 4. {_OTHER_WAYS}"
        )
    logger.info("Fetching Kafka %s with Maven, once, into %s", KAFKA_VERSION, jars)
    with tempfile.TemporaryDirectory(dir=jars.parent) as work:
        Path(work, "pom.xml").write_text(_POM)
        goal = ["dependency:copy-dependencies", "-DexcludeArtifactIds=log4j-slf4j-impl", "-DoutputDirectory=libs"]
        done = subprocess.run([maven, "--quiet", "--batch-mode", *goal], cwd=work, capture_output=True, text=True)
        if done.returncode:
            cause = (done.stdout + done.stderr).strip().partition("\n")[0][:500]
            raise LookbackError(f"Maven could not fetch Kafka: {cause}\nCheck the network, or set KAFKA_HOME.")
        Path(work, "libs").rename(jars)
