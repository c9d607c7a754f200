# A live run that takes images and labels over HTTP, at 127.0.0.1:8000. docs/guides/http.md has the routes.
#   echo "LOOKBACK_SERVE__TOKEN=$(openssl rand -hex 24)" >> .env
#   docker compose -f docker-compose.yml -f docker-compose.http.yml up
# HTTP_ADDRESS and HTTP_PORT choose another address and port of the host.

x-live: &live
  LOOKBACK_LIVE: "true"
  LOOKBACK_NAME: ${LOOKBACK_NAME:-http}
  LOOKBACK_OUT: ${LOOKBACK_OUT:-/runs/${LOOKBACK_NAME:-http}}
  LOOKBACK_SPEED: ${LOOKBACK_SPEED:-}
  LOOKBACK_OUTPUT__CHECKPOINT: ${LOOKBACK_OUTPUT__CHECKPOINT:-}

services:
  kafka:
    restart: unless-stopped
  producer:
    # The server reads no files of the host, so it never needs to be root.
    user: lookback
    entrypoint: [lookback]
    command: serve
    environment:
      <<: *live
      # A published port does not reach the container's loopback, and any other address requires a token.
      LOOKBACK_SERVE__HOST: 0.0.0.0
      LOOKBACK_SERVE__PORT: ${LOOKBACK_SERVE__PORT:-8000}
      LOOKBACK_SERVE__TOKEN: ${LOOKBACK_SERVE__TOKEN:?Set LOOKBACK_SERVE__TOKEN to a long random text}
    ports:
      - ${HTTP_ADDRESS:-127.0.0.1}:${HTTP_PORT:-8000}:${LOOKBACK_SERVE__PORT:-8000}
    volumes:
      - served:/runs
    restart: unless-stopped
  injector:
    profiles: [simulate]
  join:
    environment: *live
    restart: unless-stopped
  encoder:
    environment: *live
    restart: unless-stopped
  learner:
    environment: *live
    restart: unless-stopped
  dashboard:
    command: dashboard ${LOOKBACK_OUT:-/runs/${LOOKBACK_NAME:-http}} --wait --host 0.0.0.0 --port ${DASHBOARD_PORT:-8050}
    restart: unless-stopped
  review:
    command: review ${LOOKBACK_OUT:-/runs/${LOOKBACK_NAME:-http}} --wait --host 0.0.0.0 --port ${REVIEW_PORT:-8051}
    environment:
      LOOKBACK_SERVE__TOKEN:
    restart: unless-stopped

volumes:
  served:  # The index of images, and Label Studio's annotations. It lasts as long as Kafka's own volume.
