# A live run on your own files: a watched folder of photos, and a watched label file.
#   PHOTOS_DIR=./photos LABELS_DIR=./labels docker compose -f docker-compose.yml -f docker-compose.folders.yml up
# The label file is LABELS_DIR/labels.csv, unless LABELS_FILE gives another name. Its whole folder is mounted,
# because editors save by replacing a file, which the mount of a single file does not follow.

x-live: &live
  LOOKBACK_LIVE: "true"
  LOOKBACK_NAME: ${LOOKBACK_NAME:-folders}
  LOOKBACK_OUT: ${LOOKBACK_OUT:-/runs/${LOOKBACK_NAME:-folders}}
  LOOKBACK_SPEED: ${LOOKBACK_SPEED:-}
  LOOKBACK_OUTPUT__CHECKPOINT: ${LOOKBACK_OUTPUT__CHECKPOINT:-}

services:
  kafka:
    restart: unless-stopped
  producer:
    # It starts as root only to become the owner of the photos, who can read them.
    user: root
    entrypoint: [as-owner, "/photos:/labels", lookback]
    environment:
      <<: *live
      LOOKBACK_WATCH: "true"
      LOOKBACK_DATA: /photos
      LOOKBACK_LABELS: /labels/${LABELS_FILE:-labels.csv}
    volumes:
      - type: bind
        source: ${PHOTOS_DIR:?Set PHOTOS_DIR to the folder of photos}
        target: /photos
        read_only: true
        bind:
          create_host_path: false
      - type: bind
        source: ${LABELS_DIR:?Set LABELS_DIR to the folder that holds the label file}
        target: /labels
        read_only: true
        bind:
          create_host_path: false
      - watched:/runs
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
    command: dashboard ${LOOKBACK_OUT:-/runs/${LOOKBACK_NAME:-folders}} --wait --host 0.0.0.0 --port ${DASHBOARD_PORT:-8050}
    restart: unless-stopped
  review:
    command: review ${LOOKBACK_OUT:-/runs/${LOOKBACK_NAME:-folders}} --wait --host 0.0.0.0 --port ${REVIEW_PORT:-8051}
    environment:
      LOOKBACK_SERVE__TOKEN:
    restart: unless-stopped

volumes:
  watched:  # Which files have been sent. It lasts as long as Kafka's own volume.
