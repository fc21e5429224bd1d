"""The values in a table's cells."""

FLAGS = {"true": 1, "on": 1, "yes": 1, "false": 0, "off": 0, "no": 0}
MISSING = {"", "-", "?", "na", "n/a", "#n/a", "nan", "none", "null", "unknown", "unavailable"}
