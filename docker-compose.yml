# PostgreSQL, two servers and an agent. docs/deployment.md has the variables.
#   docker compose up -d
#   docker compose --profile demo up -d                      with a simulated fleet
#   docker compose --profile nvidia up -d --scale agent=0    with this host's NVIDIA GPUs
#   docker compose exec server-1 gpuinv nodes

x-program: &program
  image: ${GPUINV_IMAGE:-gpuinv:local}
  pull_policy: never
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  restart: unless-stopped
  logging: &logging
    driver: json-file
    options: {max-size: 10m, max-file: "3"}

x-server: &server
  <<: *program
  command: [gpuinv-server]
  environment:
    GPUINV_DATABASE: postgres://gpuinv@postgres/gpuinv
    PGPASSFILE: /secrets/database/pgpass
    # Shared, because whichever server starts first writes the admin token.
    GPUINV_DATA_DIR: /secrets/admin
    GPUINV_SAN: ${GPUINV_SAN:-localhost}
    GPUINV_LOG_FORMAT: ${GPUINV_LOG_FORMAT:-text}
    # For `exec server-1 gpuinv`.
    GPUINV_TOKEN_FILE: /secrets/admin/admin.token
  volumes:
    - database-secret:/secrets/database:ro
    - admin-secret:/secrets/admin
    # For answers that slow clients have not taken. A tmpfs would count as memory.
    - /tmp
  networks: [database, fleet]
  depends_on:
    postgres: {condition: service_healthy}
  healthcheck:
    test: [CMD, gpuinv-server, ready]
    interval: 5s
    timeout: 10s
    start_period: 60s

x-node-environment: &node-environment
  GPUINV_SERVER: server-1,server-2
  GPUINV_TOKEN_FILE: /secrets/join/join.token
  GPUINV_INTERVAL: ${GPUINV_INTERVAL:-10s}
  GPUINV_LOG_FORMAT: ${GPUINV_LOG_FORMAT:-text}

x-node: &node
  <<: *program
  networks: [fleet]
  depends_on:
    join-token: {condition: service_completed_successfully}

x-agent-health: &agent-health
  interval: 10s
  timeout: 10s
  start_period: 60s

services:
  database-password:
    <<: *program
    # The first service to start builds the image for all.
    build:
      context: .
      network: ${BUILD_NETWORK:-default}
      args: [RUST_IMAGE, RUNTIME_IMAGE, CARGO_PROFILE]
    restart: "no"
    network_mode: none
    working_dir: /secrets/database
    volumes: ["database-secret:/secrets/database"]
    command:
      - sh
      - -euc
      - |
        test ! -s password || exit 0
        umask 077
        od -An -N24 -tx1 /dev/urandom | tr -d ' \n' >password.new
        echo "*:*:*:gpuinv:$$(cat password.new)" >pgpass
        sync password.new pgpass
        mv password.new password

  postgres:
    image: ${POSTGRES_IMAGE:-postgres:17-bookworm}
    restart: unless-stopped
    logging: *logging
    security_opt: ["no-new-privileges:true"]
    shm_size: 256m
    environment:
      POSTGRES_USER: gpuinv
      POSTGRES_PASSWORD_FILE: /secrets/database/password
      PGDATA: /var/lib/postgresql/data
    volumes:
      - database-secret:/secrets/database:ro
      - database:/var/lib/postgresql/data
    networks: [database]
    depends_on:
      database-password: {condition: service_completed_successfully}
    healthcheck:
      # Over TCP, because the image's first start runs a temporary server on the Unix socket alone.
      test: [CMD, pg_isready, --quiet, --host=127.0.0.1, --username=gpuinv]
      interval: 5s
      timeout: 10s
      start_period: 60s

  server-1:
    <<: *server
    ports: ["${GPUINV_BIND:-127.0.0.1}:${GPUINV_PORT_1:-7470}:7470"]

  server-2:
    <<: *server
    ports: ["${GPUINV_BIND:-127.0.0.1}:${GPUINV_PORT_2:-7471}:7470"]

  # Made once and kept: the simulated fleet needs the same token at each start.
  join-token:
    <<: *program
    restart: "no"
    environment:
      GPUINV_SERVER: server-1,server-2
      GPUINV_TOKEN_FILE: /secrets/admin/admin.token
    working_dir: /secrets/join
    volumes:
      - admin-secret:/secrets/admin:ro
      - join-secret:/secrets/join
    networks: [fleet]
    depends_on:
      server-1: {condition: service_healthy}
      server-2: {condition: service_healthy}
    command:
      - sh
      - -euc
      - |
        test ! -s join.token || exit 0
        umask 077
        gpuinv token create --role join --name compose >join.token.new
        sync join.token.new
        mv join.token.new join.token

  # Needs nothing of the host, and so sees only what sysfs says of its GPUs.
  agent:
    <<: *node
    command: [gpuinv-agent, run]
    init: true
    environment:
      <<: *node-environment
      GPUINV_NAME: ${GPUINV_NAME:-docker-host}
    volumes:
      - join-secret:/secrets/join:ro
      - agent-state:/var/lib/gpuinv
    healthcheck:
      <<: *agent-health
      # 1 and 2 are verdicts on the GPUs, from an agent that works.
      test: [CMD-SHELL, "gpuinv-agent health; test $$? -le 2"]

  # The same node as `agent`, with the same state, so only one of the two can run.
  agent-nvidia:
    <<: *node
    profiles: [nvidia]
    # Docker gives capabilities to root alone. setpriv leaves root and keeps the one for /dev/kmsg.
    user: "0:0"
    cap_add: [SETUID, SETGID, SYSLOG]
    entrypoint: [setpriv, --reuid=7470, --regid=7470, --clear-groups, --inh-caps=+syslog, --ambient-caps=+syslog]
    command: [gpuinv-agent, run]
    # To name the processes on the GPUs.
    pid: host
    devices: ["/dev/kmsg:/dev/kmsg:r"]
    deploy:
      resources:
        reservations:
          devices:
            - {driver: nvidia, count: all, capabilities: [gpu, compute, utility]}
    environment:
      <<: *node-environment
      GPUINV_NAME: ${GPUINV_NAME:-docker-host}
      # NVIDIA's runtime brings the library, but not the file that registers it.
      OCL_ICD_FILENAMES: libnvidia-opencl.so.1
    tmpfs: [/tmp]
    volumes:
      - join-secret:/secrets/join:ro
      - agent-state:/var/lib/gpuinv
      - {type: bind, source: /etc/machine-id, target: /etc/machine-id, read_only: true}
      - {type: bind, source: /etc/os-release, target: /etc/os-release, read_only: true}
      - {type: bind, source: /etc/passwd, target: /etc/passwd, read_only: true}
    healthcheck:
      <<: *agent-health
      test: [CMD-SHELL, "setpriv --reuid=7470 --regid=7470 --clear-groups gpuinv-agent health; test $$? -le 2"]

  demo:
    <<: *node
    profiles: [demo]
    command: [gpuinv-sim, fleet, --nodes, "${GPUINV_DEMO_NODES:-16}"]
    environment: *node-environment
    volumes: ["join-secret:/secrets/join:ro"]

networks:
  database: {internal: true}
  fleet: {}

volumes:
  database: {}
  database-secret: {}
  admin-secret: {}
  join-secret: {}
  agent-state: {}
