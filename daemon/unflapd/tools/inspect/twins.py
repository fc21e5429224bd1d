"""One draft for each sensor, however many makes describe it.

A Zigbee sensor may be in zigbee2mqtt's list, in its discovery, in Home Assistant and in that one's
statestream. The first description that leaves no doubt counts. The others stay with it as its
twins, so that `--add` knows a sensor that a config reads in another way.
"""

from collections import defaultdict

from unflapd.tools.inspect import kinds, names
from unflapd.tools.inspect.draft import Draft

_OURS, _CLEAR, _VAGUE, _LEFT_OUT = range(4)  # the ranks of descriptions, best first
_NAMESAKE = "taken for a sensor of the same name, which has a source"


def without_twins(drafts: list[Draft]) -> list[Draft]:
    sensors = [_best(group) for group in _grouped_by_id(drafts)]
    return _without_copies(sensors)


def _grouped_by_id(drafts: list[Draft]) -> list[list[Draft]]:
    groups: list[list[Draft]] = []
    by_id: dict[str, list[Draft]] = {}
    for draft in drafts:
        entity = draft.entity
        ids = [*sorted(entity.ids), *entity.keys]
        group = _first_group(ids, by_id)
        # One make does not describe a sensor twice, though it may read one value in two ways.
        if not group or any(twin.entity.origin == entity.origin for twin in group):
            group = []
            groups.append(group)
        group.append(draft)
        for name in ids:
            by_id.setdefault(name, group)
    return groups


def _first_group(ids: list[str], by_id: dict[str, list[Draft]]) -> list[Draft]:
    for name in ids:
        if name in by_id:
            return by_id[name]
    return []


def _best(group: list[Draft]) -> Draft:
    best = min(group, key=_rank)
    best.twins = [draft.entity for draft in group if draft is not best]
    return best


def _rank(draft: Draft) -> int:
    """What is unflap's own or was disabled must not come back by another way."""
    if draft.left_out == kinds.OWN:
        return _OURS
    if draft.left_out == kinds.DISABLED:
        return _CLEAR
    if draft.left_out:
        return _LEFT_OUT
    # Z-Wave's discovery calls a flood a problem, and a problem waits.
    if draft.doubts or draft.kind == "problem":
        return _VAGUE
    return _CLEAR


def _without_copies(drafts: list[Draft]) -> list[Draft]:
    """A Shelly's own integration and its topics share no id for a sensor, only the device's."""
    distinct = []
    by_hardware: dict[tuple[str, str], list[Draft]] = defaultdict(list)
    by_name: dict[tuple[frozenset[str], str], Draft] = {}
    for draft in drafts:
        if draft.left_out:
            distinct.append(draft)
            continue
        entity = draft.entity
        family = names.family(draft.kind)
        originals = []
        for hardware in entity.hardware:
            for original in by_hardware[hardware, family]:
                if original.entity.origin != entity.origin:
                    originals.append(original)
        for original in originals:
            original.twins += draft.descriptions
        if originals:
            continue
        distinct.append(draft)
        for hardware in entity.hardware:
            by_hardware[hardware, family].append(draft)

        # A bare topic has nothing but its name to go by. That may be wrong, so it is listed.
        words = frozenset(names.words_in(f"{entity.device} {entity.name}"))
        namesake = by_name.setdefault((words, family), draft)
        is_bare = entity.incidental and not entity.in_hass
        if is_bare and namesake.entity.origin != entity.origin:
            draft.leave_out(_NAMESAKE, namesake.entity.key)
            namesake.twins.append(entity)
    return distinct
