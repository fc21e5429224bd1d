"""Talking to an MQTT broker."""
