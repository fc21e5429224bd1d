"""The unflap service and command. `CONTRIBUTING.md` follows a frame through it."""
