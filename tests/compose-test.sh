#!/bin/sh
# Runs the Compose file on a real Docker engine, as a project of its own, and checks what it leaves in ./runs.
set -eu
docker info >/dev/null 2>&1 || { echo "This test needs a running Docker engine. Start Docker and try again." >&2; exit 2; }

export LOOKBACK_NAME="compose-test-$$" COMPOSE_PROJECT_NAME="lookback-test-$$" KAFKA_PORT="${KAFKA_PORT:-29092}"
export DASHBOARD_PORT="${DASHBOARD_PORT:-28050}" LOOKBACK_SPEED=
run="runs/$LOOKBACK_NAME"
trap 'docker compose down --volumes --rmi local' EXIT

learn() {
    docker compose up --build --detach
    status=$(docker wait "$(docker compose ps --all --quiet learner)")
    [ "$status" = 0 ] || { docker compose logs; echo "The learner exited with status $status." >&2; exit 1; }
}

learn
cat "$run"/predictions/*.parquet >/dev/null  # Whoever started it can read it.
summary=$(docker compose run --rm --no-deps -T learner summary "/$run" --json)
echo "$summary" | grep -q '"images": 5500' || { echo "Not every image was predicted: $summary" >&2; exit 1; }
curl --silent "http://127.0.0.1:$DASHBOARD_PORT/figures" | grep -q '"images":5500' || { echo "The dashboard does not show the run." >&2; exit 1; }

learn
docker compose logs learner | grep -q 'already finished' || { echo "A second up did not say that the run is finished." >&2; exit 1; }
echo "Compose test passed. The run is in $run."
