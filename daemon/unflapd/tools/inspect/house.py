"""Joining the rooms into a house, in which a room is held until somebody turns up elsewhere.

A house needs most of its rooms, and `--add` changes no source that is there. So a new house is
made only when all its rooms are new. Later rooms and doors join the house that the config has.
"""

from collections.abc import Sequence
from itertools import chain

from unflapd.config import Source
from unflapd.tools.inspect.draft import Draft
from unflapd.tools.inspect.names import mentions
from unflapd.tools.inspect.rooms import is_room

_NAME = "home"
_FEWEST_ROOMS = 3
_HOLD_WITHOUT_DOOR = "15m"  # an hour would double the time that empty rooms are active
# There, a cat or a passer-by would pass for the resident.
_OUTDOOR_WORDS = (
    "garden yard backyard porch patio terrace deck balcony drive driveway street outside outdoor "
    "outdoors exterior carport shed garten terrasse balkon einfahrt tuin jardin"
)
_WAY_OUT_WORDS = (
    "front frontdoor main entrance entry back backdoor side patio terrace exterior apartment "
    "haustür haustuer haustur eingang eingangstür wohnungstür voordeur achterdeur entrée entrada"
)
_INNER_WORDS = "left right driver passenger fridge freezer cupboard closet cabinet room bedroom"
_COULD_BE_HOUSE = (
    f"There are {_FEWEST_ROOMS} rooms or more now, which would help each other as a house. "
    f'For that, give their sources house = "{_NAME}" and off_after = "1m".'
)


def offer_house(regions: dict[str, list[Draft]], existing: Sequence[Source]) -> list[str]:
    """Put the new rooms and ways out in a house, if there is to be one. Returns any warning."""
    drafts = list(chain.from_iterable(regions.values()))
    indoors = [draft for draft in drafts if draft.room and not mentions(draft.room, _OUTDOOR_WORDS)]
    doors = [draft for draft in drafts if _is_way_out(draft)]

    house = _house_of(existing)
    if house is None:
        new_rooms = {draft.settings["region"] for draft in indoors}
        old_rooms = {source.region for source in existing if _is_indoor_room(source)}
        if not new_rooms or len(new_rooms | old_rooms) < _FEWEST_ROOMS:
            return []
        if old_rooms:
            return [_COULD_BE_HOUSE]
        house = _NAME
    has_door = doors or any(source.is_way_out for source in existing)
    if indoors and not has_door:
        _do_without_door(indoors, house)

    for draft in indoors:
        draft.suggest("house", house, "held until somebody turns up elsewhere")
        draft.settings["off_after"] = "1m"
        draft.reasons["off_after"] = "the house bridges the time that somebody sits still"
    for draft in doors:
        draft.suggest("house", house)
        draft.suggest("hold_for", "0s", "whoever opens it may have left")
        draft.doubts.append(
            "taken for the front door or another way out; if it is not, remove house and hold_for"
        )
    return []


def _house_of(sources: Sequence[Source]) -> str | None:
    for source in sources:
        if source.house:
            return source.house
    return None


def _do_without_door(indoors: list[Draft], house: str) -> None:
    indoors[0].doubts.append(
        "the house has no front door, so the last room stays active for a while after everybody "
        f'has left; give that door\'s source house = "{house}" and hold_for = "0s"'
    )
    for draft in indoors:
        draft.suggest("hold_for", _HOLD_WITHOUT_DOOR, "remove this once the house has a front door")


def _is_indoor_room(source: Source) -> bool:
    return is_room(source) and not mentions(str(source.region), _OUTDOOR_WORDS)


def _is_way_out(draft: Draft) -> bool:
    if draft.kind not in ("door", "opening") or mentions(draft.title, _INNER_WORDS):
        return False
    return mentions(draft.title, _WAY_OUT_WORDS) or mentions(draft.area, "entrance entry entryway")
