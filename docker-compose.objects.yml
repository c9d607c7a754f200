# Object storage beside a live run, for images that travel by name. docs/guides/scaling.md says more.
#   echo "LOOKBACK_OBJECTS__SECRET_KEY=$(openssl rand -hex 24)" >> .env
#   docker compose -f docker-compose.yml -f docker-compose.http.yml -f docker-compose.objects.yml --profile objects up
# Without the profile, no store starts: set LOOKBACK_OBJECTS__ENDPOINT to your own.

x-named: &named
  environment:
    LOOKBACK_OBJECTS__ENDPOINT: ${LOOKBACK_OBJECTS__ENDPOINT-http://objects:8333}
    LOOKBACK_OBJECTS__ACCESS_KEY: &access-key ${LOOKBACK_OBJECTS__ACCESS_KEY:-lookback}
    LOOKBACK_OBJECTS__SECRET_KEY: &secret-key ${LOOKBACK_OBJECTS__SECRET_KEY:?Set LOOKBACK_OBJECTS__SECRET_KEY to a long random text}
    LOOKBACK_OBJECTS__ALLOW: ${LOOKBACK_OBJECTS__ALLOW:-s3://photos}
    LOOKBACK_OBJECTS__UPLOADS: ${LOOKBACK_OBJECTS__UPLOADS-s3://photos/uploads}

services:
  objects:
    image: chrislusf/seaweedfs:4.18
    profiles: [objects]
    attach: false
    # Only the S3 port asks for keys, so the store's other services listen on the container's loopback.
    command: >-
      server -dir=/data -ip=127.0.0.1 -ip.bind=127.0.0.1 -master.telemetry=false -master.volumeSizeLimitMB=1024
      -volume.max=0 -s3 -s3.ip.bind=0.0.0.0 -s3.port=8333 -s3.port.iceberg=0
    environment:
      AWS_ACCESS_KEY_ID: *access-key
      AWS_SECRET_ACCESS_KEY: *secret-key
    ports:
      - 127.0.0.1:${OBJECTS_PORT:-8333}:8333
    volumes:
      - objects:/data
    restart: unless-stopped
  producer: *named
  encoder: *named
  learner: *named

volumes:
  objects:
