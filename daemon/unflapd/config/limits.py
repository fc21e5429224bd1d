"""Limits on input, set well above real use. `docs/production.md` and `payloads.md` list them."""

MAX_PAYLOAD_BYTES = 4 * 2**20
MAX_JSON_DEPTH = 32
MAX_NAME_BYTES = 200
MAX_TOPIC_SHOWN = 2 * MAX_NAME_BYTES
MAX_REGIONS = 200_000
MAX_INPUTS = 256  # of one region
MAX_ROOMS = 256  # of one house
MAX_PIXELS = 2**25  # of all the backgrounds together
MAX_FRAME_VALUES = 2**19
MAX_MESSAGE_FRAMES = 10_000
MAX_MESSAGE_VALUES = 2**21
MAX_IMAGE_PIXELS = 2**24
MAX_TS_LENGTH = 64
