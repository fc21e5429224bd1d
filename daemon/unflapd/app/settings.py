"""What the Supervisor and the owner say, and the daemon's config that comes of it.

Addresses and logins are put in as the config is loaded. So the owner's file holds none, and stays
right when a password changes or a backup is restored in another house.
"""

import os
from pathlib import Path
from typing import Self

import msgspec
from msgspec.structs import replace

from unflap import InputError
from unflapd.config import Broker, Config, load_config
from unflapd.config.schema import EMBEDDED, Hass

TOKEN_VARIABLE = "SUPERVISOR_TOKEN"

_PREFIX = "UNFLAP_APP_"


class Login(msgspec.Struct, frozen=True):
    """For the broker."""

    url: str
    username: str | None = None
    password: str | None = None

    def __repr__(self) -> str:
        return "Login(...)"

    def put_into(self, broker: Broker) -> Broker:
        os.environ["UNFLAP_PASSWORD"] = self.password or ""
        return replace(broker, url=self.url, username=self.username, password_file=None)


NO_BROKER = Login(EMBEDDED)


class Options(msgspec.Struct, frozen=True):
    """The form under Configuration."""

    add_new_devices: bool = True
    mqtt_url: str | None = None
    mqtt_username: str | None = None
    mqtt_password: str | None = None

    @property
    def login(self) -> Login | None:
        if not self.mqtt_url:
            return None
        Broker(url=self.mqtt_url)  # or a mistake here would be blamed on the config file
        return Login(self.mqtt_url, self.mqtt_username or None, self.mqtt_password or None)


class AppSettings(msgspec.Struct, frozen=True):
    """Each is a variable such as UNFLAP_APP_SUPERVISOR, which `config.yaml` sets."""

    supervisor: str  # its URL
    ingress: str  # the IP address of its proxy, which `web.access` reads
    listen: str
    data: str  # the app's private folder
    config: str  # the folder that the owner can edit
    poll_seconds: float = 15.0  # between questions to the Supervisor, and attempts to start
    inspect_seconds: float = 3600.0  # between searches for new devices
    listen_seconds: float = 35.0  # as for `unflap inspect`

    @classmethod
    def from_environment(cls) -> Self:
        given = {}
        for name, value in os.environ.items():
            if name.startswith(_PREFIX):
                given[name.removeprefix(_PREFIX).lower()] = value
        try:
            return msgspec.convert(given, cls, strict=False)
        except msgspec.ValidationError as error:
            raise InputError(f"only the Supervisor can start the app: {error}") from None

    @property
    def config_file(self) -> Path:
        return Path(self.config, "unflap.toml")

    @property
    def good_config_file(self) -> Path:
        """Beside the other, so that relative paths mean the same in both."""
        return Path(self.config, "last-good.toml")

    @property
    def state_folder(self) -> Path:
        return Path(self.data, "working-state")

    @property
    def hass(self) -> Hass:
        url = f"ws{self.supervisor.removeprefix('http')}/core/websocket"
        return Hass(url=url, token_env=TOKEN_VARIABLE)

    def read_options(self) -> Options:
        """The Supervisor has checked them against the schema, and writes them before a start."""
        return msgspec.json.decode(Path(self.data, "options.json").read_bytes(), type=Options)

    def load(self, path: Path, login: Login) -> Config:
        config = load_config(path)
        return replace(
            config,
            broker=login.put_into(config.broker),
            hass=self.hass,
            http=replace(config.http, listen=self.listen),
            state_dir=self.state_folder,
        )
