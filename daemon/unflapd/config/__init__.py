"""Settings, and the TOML file that holds them."""

from unflapd.config.loading import load_config
from unflapd.config.schema import Broker, Config, Hass, Http
from unflapd.config.source import Source

__all__ = ["Broker", "Config", "Hass", "Http", "Source", "load_config"]
