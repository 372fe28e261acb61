# The whole pipeline on one machine, fed by a synthetic stream. See docs/development.md.
name: ulara

x-servers: &servers
  ULARA_KAFKA: kafka:19092
  ULARA_REDIS: redis://redis:6379/0

x-health: &health
  interval: 10s
  timeout: 10s
  retries: 3
  start_period: 90s

x-ulara: &ulara
  build: .
  init: true
  restart: unless-stopped
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  environment: *servers
  depends_on:
    kafka: { condition: service_healthy }
    redis: { condition: service_healthy }

x-worker: &worker
  <<: *ulara
  # Time for the last checkpoint or delivery.
  stop_grace_period: 60s
  environment:
    <<: *servers
    ULARA_METRICS_PORT: "9100"
    ULARA_WEBHOOK: ${ULARA_WEBHOOK:-}
    ULARA_WEBHOOK_FORMAT: ${ULARA_WEBHOOK_FORMAT:-}
    ULARA_WEBHOOK_KEY: ${ULARA_WEBHOOK_KEY:-}
  healthcheck:
    <<: *health
    test:
      - CMD
      - python
      - -c
      - from urllib.request import urlopen; urlopen("http://127.0.0.1:9100/readyz")

services:
  kafka:
    image: apache/kafka:4.4.0
    restart: unless-stopped
    ports: ["127.0.0.1:9092:9092"]
    volumes: ["kafka:/var/lib/kafka/data"]
    environment:
      KAFKA_NODE_ID: 1
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_LISTENERS: HOST://:9092,INTERNAL://:19092,CONTROLLER://127.0.0.1:9093
      KAFKA_ADVERTISED_LISTENERS: HOST://127.0.0.1:9092,INTERNAL://kafka:19092
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: HOST:PLAINTEXT,INTERNAL:PLAINTEXT,CONTROLLER:PLAINTEXT
      KAFKA_INTER_BROKER_LISTENER_NAME: INTERNAL
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@127.0.0.1:9093
      KAFKA_LOG_DIRS: /var/lib/kafka/data
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: 1
      KAFKA_SHARE_COORDINATOR_STATE_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_SHARE_COORDINATOR_STATE_TOPIC_MIN_ISR: 1
      KAFKA_GROUP_INITIAL_REBALANCE_DELAY_MS: 0
    healthcheck:
      <<: *health
      test: [CMD, /opt/kafka/bin/kafka-topics.sh, --bootstrap-server, "kafka:19092", --list]

  redis:
    image: redis:8.8
    restart: unless-stopped
    command: [redis-server, --appendonly, "yes", --maxmemory-policy, noeviction]
    ports: ["127.0.0.1:6379:6379"]
    volumes: ["redis:/data"]
    healthcheck:
      <<: *health
      test: [CMD-SHELL, "redis-cli ping | grep -q PONG"]

  learner:
    <<: *worker
    command: [learn]

  fuser:
    <<: *worker
    command: [fuse]

  producer:
    <<: *ulara
    command: [demo, --publish, --rate, "10"]
    # The workers create the topics.
    depends_on:
      learner: { condition: service_healthy }

  # At http://127.0.0.1:8000, sign in with any user name and the token as the password.
  # Without ULARA_TOKEN, `docker compose logs dashboard` shows one that was made at its start.
  dashboard:
    <<: *ulara
    entrypoint: [sh, -c]
    command:
      - |
        if [ -z "$$ULARA_TOKEN" ]; then
          export ULARA_TOKEN="$$(python -c 'import secrets; print(secrets.token_hex())')"
          echo "The token is $$ULARA_TOKEN"
        fi
        exec ulara serve --host 0.0.0.0 --port 8000
    ports: ["127.0.0.1:8000:8000"]
    environment:
      <<: *servers
      ULARA_TOKEN: ${ULARA_TOKEN:-}
    healthcheck:
      <<: *health
      test:
        - CMD
        - python
        - -c
        - from urllib.request import urlopen; urlopen("http://127.0.0.1:8000/readyz")

volumes:
  kafka:
  redis:
