# `docker compose up` replays the bundled sample, shows it at http://127.0.0.1:8050 and leaves it in ./runs/lookback.
# docs/guides/compose.md says how to change the settings, use your own data, or go live.

x-stage: &stage
  build:
    context: .
    args:
      TORCH_INDEX: ${TORCH_INDEX-https://download.pytorch.org/whl/cpu}
      EXTRAS: ${EXTRAS:-}
  env_file:
    - docker/defaults.env
    - path: .env
      required: false
  environment:
    # What is listed here wins over .env, so each entry must take its own variable first.
    LOOKBACK_NAME: ${LOOKBACK_NAME:-lookback}
    LOOKBACK_OUT: ${LOOKBACK_OUT:-/runs/${LOOKBACK_NAME:-lookback}}
    # The sample then takes a minute and a half. Empty means full speed.
    LOOKBACK_SPEED: ${LOOKBACK_SPEED-0.2}
    LOOKBACK_OUTPUT__CHECKPOINT: ${LOOKBACK_OUTPUT__CHECKPOINT:-2s}
    # Taken from your shell if it sets them. Any other setting can go in .env.
    LOOKBACK_PRESET:
    LOOKBACK_DATA:
    LOOKBACK_ORDER:
    LOOKBACK_DELAY:
    LOOKBACK_STRATEGY:
    LOOKBACK_BUDGET:
    LOOKBACK_SEED:
    LOOKBACK_PARTITIONS:
    LOOKBACK_LOG_FORMAT:
  healthcheck: &healthcheck
    test: [CMD, is-healthy]
    interval: 10s
    timeout: 5s
    start_period: 5m
  depends_on:
    kafka:
      condition: service_healthy
  restart: on-failure:5
  stop_grace_period: 30s

# The short form of a mount would take DATA_DIR=photos for the name of a volume.
x-data: &data
  type: bind
  source: ${DATA_DIR:-./producers/sample}
  target: /data
  read_only: true
  bind:
    create_host_path: false

services:
  kafka:
    image: apache/kafka:4.3.1
    attach: false  # Its log would bury the dashboard's address. `docker compose logs kafka` shows it.
    ports:
      - 127.0.0.1:${KAFKA_PORT:-9092}:9092
    environment:
      # The image drops all of its defaults once any setting is given.
      KAFKA_NODE_ID: 1
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_LISTENERS: STAGES://:19092,HOST://:9092,CONTROLLER://localhost:9093
      KAFKA_ADVERTISED_LISTENERS: STAGES://kafka:19092,HOST://127.0.0.1:${KAFKA_PORT:-9092}
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: STAGES:PLAINTEXT,HOST:PLAINTEXT,CONTROLLER:PLAINTEXT
      KAFKA_INTER_BROKER_LISTENER_NAME: STAGES
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@localhost:9093
      KAFKA_LOG_DIRS: /var/lib/kafka/data
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_OFFSETS_TOPIC_NUM_PARTITIONS: 1
      KAFKA_OFFSETS_RETENTION_MINUTES: 525600
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: 1
      KAFKA_GROUP_INITIAL_REBALANCE_DELAY_MS: 0
      # For a topic that a client makes by writing to it before Lookback has started.
      KAFKA_NUM_PARTITIONS: 4
      KAFKA_LOG_RETENTION_HOURS: 672
      KAFKA_LOG_MESSAGE_TIMESTAMP_AFTER_MAX_MS: 31622400000
      KAFKA_MESSAGE_MAX_BYTES: 22020096
    healthcheck:
      # Kafka opens this port only once it can serve. Its own tools would start a JVM for every check.
      test: ["CMD", "bash", "-c", "exec 3<>/dev/tcp/localhost/19092"]
      interval: 2s
      timeout: 5s
      retries: 5
      start_period: 2m
    volumes:
      - kafka:/var/lib/kafka/data
    restart: on-failure:5

  producer:
    <<: *stage
    # It starts as root only to become the owner of the data, who can read it.
    user: root
    entrypoint: [as-owner, /data, lookback]
    command: produce
    volumes:
      - producer-cache:/cache
      - *data

  injector:
    <<: *stage
    command: inject

  join:
    <<: *stage
    command: join

  # None starts until you ask, as in `docker compose up --scale encoder=3`. They take the learner's model.
  encoder:
    <<: *stage
    scale: 0
    user: root
    entrypoint: [as-owner, /data, lookback]
    command: encode --set threads=${ENCODER_THREADS:-1}
    volumes:
      - encoder-cache:/cache
      - *data

  learner:
    <<: *stage
    # It starts as root only to become the owner of ./runs.
    user: root
    entrypoint: [as-owner, "/runs:/data", lookback]
    command: learn
    volumes:
      - learner-cache:/cache
      - ./runs:/runs
      - *data

  dashboard:
    <<: *stage
    user: root
    entrypoint: [as-owner, /runs, lookback]
    command: dashboard ${LOOKBACK_OUT:-/runs/${LOOKBACK_NAME:-lookback}} --wait --host 0.0.0.0 --port ${DASHBOARD_PORT:-8050}
    ports:
      - 127.0.0.1:${DASHBOARD_PORT:-8050}:${DASHBOARD_PORT:-8050}
    healthcheck:
      <<: *healthcheck
      test: [CMD, is-healthy, 127.0.0.1, "${DASHBOARD_PORT:-8050}"]
    volumes:
      - ./runs:/runs:ro

  # The labeling page, for a live run: add `--profile review` before `up`, with LOOKBACK_SERVE__TOKEN set.
  review:
    <<: *stage
    profiles: [review]
    user: root
    entrypoint: [as-owner, /runs, lookback]
    command: review ${LOOKBACK_OUT:-/runs/${LOOKBACK_NAME:-lookback}} --wait --host 0.0.0.0 --port ${REVIEW_PORT:-8051}
    ports:
      - ${REVIEW_ADDRESS:-127.0.0.1}:${REVIEW_PORT:-8051}:${REVIEW_PORT:-8051}
    healthcheck:
      <<: *healthcheck
      test: [CMD, is-healthy, 127.0.0.1, "${REVIEW_PORT:-8051}"]
    volumes:
      - ./runs:/runs

volumes:
  kafka:
  # Downloaded networks and data sets. Each stage has its own, so that none reads what another is still fetching.
  learner-cache:
  producer-cache:
  encoder-cache:
