# unflap as an app of Home Assistant. DOCS.md is its manual, and daemon/unflapd/app its code.
name: unflap
version: "0.3.0"
slug: unflap
description: Stable rooms and alerts from flapping sensors
arch: [aarch64, amd64]

homeassistant_api: true
supervisor_api_tcp: true # for SUPERVISOR_TOKEN
services: ["mqtt:want"]

ingress: true
panel_icon: mdi:square-wave

map:
  - type: app_config
    read_only: false

backup_pre: python -m unflapd.app backup
backup_exclude: ["working-state*"]
timeout: 120 # it copies its state as it stops

environment:
  UNFLAP_APP_SUPERVISOR: http://supervisor
  UNFLAP_APP_INGRESS: 172.30.32.2
  UNFLAP_APP_LISTEN: 0.0.0.0:8099
  UNFLAP_APP_DATA: /data
  UNFLAP_APP_CONFIG: /config

options:
  add_new_devices: true
schema:
  add_new_devices: bool
  mqtt_url: str?
  mqtt_username: str?
  mqtt_password: password?
