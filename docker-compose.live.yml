# A live run: only Kafka, the join and the learner, for your own producers on 127.0.0.1:9092.
#   docker compose -f docker-compose.yml -f docker-compose.live.yml up

x-live: &live
  environment:
    LOOKBACK_LIVE: "true"
    LOOKBACK_NAME: ${LOOKBACK_NAME:-live}
    LOOKBACK_OUT: ${LOOKBACK_OUT:-/runs/${LOOKBACK_NAME:-live}}
    LOOKBACK_SPEED: ${LOOKBACK_SPEED:-}
    LOOKBACK_OUTPUT__CHECKPOINT: ${LOOKBACK_OUTPUT__CHECKPOINT:-}
  restart: unless-stopped

services:
  kafka:
    restart: unless-stopped
  producer:
    <<: *live
    profiles: [simulate]
    restart: on-failure:5  # It ends with the sample.
  injector:
    <<: *live
    profiles: [simulate]
  join:
    <<: *live
  encoder:
    <<: *live
  learner:
    <<: *live
  dashboard:
    command: dashboard ${LOOKBACK_OUT:-/runs/${LOOKBACK_NAME:-live}} --wait --host 0.0.0.0 --port ${DASHBOARD_PORT:-8050}
    restart: unless-stopped
  review:
    command: review ${LOOKBACK_OUT:-/runs/${LOOKBACK_NAME:-live}} --wait --host 0.0.0.0 --port ${REVIEW_PORT:-8051}
    environment:
      LOOKBACK_SERVE__TOKEN:
    restart: unless-stopped
