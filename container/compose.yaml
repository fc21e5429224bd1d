# unflap with a Mosquitto of its own. docs/install.md says how to start it.
name: unflap

x-confined: &confined
  restart: unless-stopped
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  environment:
    UNFLAP_PASSWORD: ${UNFLAP_PASSWORD:?choose a password for the broker, in container/.env}
    TZ: ${TZ:-UTC}

services:
  unflap:
    <<: *confined
    build: ..
    depends_on: [mosquitto]
    volumes:
      # The folder and not the file, or a reload would miss what an editor has saved.
      - ./config:/etc/unflap:ro
      - state:/var/lib/unflap

  mosquitto:
    <<: *confined
    image: docker.io/library/eclipse-mosquitto:2
    user: "1883:1883"
    command:
      - sh
      - -c
      - >-
        umask 077 && printf 'unflap:%s\n' "$$UNFLAP_PASSWORD" > /tmp/passwords &&
        mosquitto_passwd -U /tmp/passwords && exec mosquitto -c /mosquitto/config/mosquitto.conf
    ports: ["1883:1883"]
    volumes:
      - ./mosquitto.conf:/mosquitto/config/mosquitto.conf:ro
      - ../config/mosquitto.conf:/mosquitto/shared/unflap.conf:ro
      - broker:/mosquitto/data

volumes:
  state:
  broker:
