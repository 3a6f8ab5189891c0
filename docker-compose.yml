# PostgreSQL, the coordinator, and three hospitals with simulated patients. docs/operator.md shows its use.

x-rifl: &rifl
  build: .
  image: federated-rifl
  init: true
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

x-database: &database
  RIFL_SERVER_DATABASE: postgresql://rifl@database:5432/rifl
  PGPASSWORD: ${RIFL_DATABASE_PASSWORD:?set it to a password of your own}

# Plays the operator and the hospital's staff, once. The hospitals themselves never reach the database.
x-invitation: &invitation
  <<: *rifl
  networks: [store]
  depends_on:
    coordinator: {condition: service_healthy}
  command:
    - sh
    - -ec
    - |
      test -e site.toml && exit
      rm -rf simulated
      rifl demo --write simulated
      mv "simulated/sites/$$SITE.csv" patients.csv
      rm -r simulated
      rifl-server invite "$$SITE" --out invitation.txt
      printf '[datasets.default]\npath = "patients.csv"\n\n[[policy.approve]]\n' > site.toml

x-hospital: &hospital
  <<: *rifl
  command: [rifl-agent, run]
  networks: [consortium]
  restart: unless-stopped

services:
  database:
    image: postgres:15
    environment:
      POSTGRES_USER: rifl
      POSTGRES_PASSWORD: ${RIFL_DATABASE_PASSWORD:?set it to a password of your own}
    volumes: ["database:/var/lib/postgresql/data"]
    networks: [store]
    restart: unless-stopped
    healthcheck:
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, rifl]
      interval: 2s
      retries: 30

  coordinator:
    <<: *rifl
    command: [rifl-server, run]
    environment:
      <<: *database
      RIFL_SERVER_HOST: 0.0.0.0
      RIFL_SERVER_PORT: "8443"
      RIFL_SERVER_URL: https://coordinator:8443
    volumes: ["coordinator:/data"]
    networks: [store, consortium]
    ports: ["127.0.0.1:8443:8443"]
    restart: unless-stopped
    depends_on:
      database: {condition: service_healthy}
    healthcheck:
      test:
        - CMD
        - python
        - -c
        - >-
          import http.client, ssl, sys;
          server = http.client.HTTPSConnection("localhost:8443", context=ssl.create_default_context(cafile="coordinator/ca.pem"));
          server.request("GET", "/ready"); sys.exit(server.getresponse().status != 200)
      interval: 5s
      retries: 24

  invitation-1:
    <<: *invitation
    environment: {<<: *database, SITE: Hospital 02}
    volumes: ["hospital-1:/data"]
  invitation-2:
    <<: *invitation
    environment: {<<: *database, SITE: Hospital 03}
    volumes: ["hospital-2:/data"]
  invitation-3:
    <<: *invitation
    environment: {<<: *database, SITE: Hospital 05}
    volumes: ["hospital-3:/data"]

  hospital-1:
    <<: *hospital
    volumes: ["hospital-1:/data"]
    depends_on:
      invitation-1: {condition: service_completed_successfully}
  hospital-2:
    <<: *hospital
    volumes: ["hospital-2:/data"]
    depends_on:
      invitation-2: {condition: service_completed_successfully}
  hospital-3:
    <<: *hospital
    volumes: ["hospital-3:/data"]
    depends_on:
      invitation-3: {condition: service_completed_successfully}

networks:
  store: {internal: true}
  consortium:

volumes:
  database:
  coordinator:
  hospital-1:
  hospital-2:
  hospital-3:
