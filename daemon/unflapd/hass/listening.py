"""The entities' messages as they come, with no catching up. `unflap record` writes them down."""

import asyncio
from collections.abc import Callable, Iterable

from unflapd.config import Config, Hass
from unflapd.hass.client import HassError, TokenRefusedError, connect
from unflapd.hass.messages import EntityMessage, Translator
from unflapd.hass.states import EntityState, StateStream

_RETRY = 5.0


async def listen(
    config: Config,
    settings: Hass,
    hear: Callable[[EntityMessage], None],
    complain: Callable[[str], None],
) -> None:
    """Until it is cancelled. If the first connection fails, that is raised."""
    translator = Translator(config.sources)
    has_connected = False

    def pass_on(
        states: Iterable[EntityState], translate: Callable[[EntityState], list[EntityMessage]]
    ) -> None:
        for state in states:
            for message in translate(state):
                hear(message)

    while True:
        try:
            async with connect(settings) as client:
                stream = await StateStream.open(client, config.entities)
                has_connected = True
                translator.learn_units(stream.present.values())
                pass_on(stream.present.values(), translator.standing)
                while True:
                    states = await stream.next()
                    translator.learn_units(states)
                    pass_on(states, translator.change)
        except HassError as error:
            if not has_connected or isinstance(error, TokenRefusedError):
                raise
            complain(f"{error}; retrying")
            pass_on(
                [EntityState.gone(entity, 0.0) for entity in config.entities], translator.standing
            )
            await asyncio.sleep(_RETRY)
