"""Limits on input, set well above real use. `docs/production.md` lists them."""

MAX_PAYLOAD_BYTES = 4 * 2**20
MAX_JSON_DEPTH = 32
MAX_NAME_BYTES = 200
MAX_REGIONS = 200_000
