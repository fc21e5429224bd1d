"""When `inspect` makes a house of the rooms."""

from tests.unflapd.inspect.house import binary, zigbee_devices
from tests.unflapd.inspect.test_add import add

ROOMS = "Hall motion", "Kitchen motion", "Study motion"


def devices(*names):
    contact = [binary("contact", on=False)]
    motion = [binary("occupancy")]
    return zigbee_devices({name: contact if "door" in name else motion for name in names})


def summary(sources):
    return {source.region: (source.house, source.off_after, source.hold_for) for source in sources}


def test_three_rooms_and_their_front_door_are_a_house(inspect):
    found = inspect(devices(*ROOMS, "Porch motion", "Front door", "Fridge door"))
    assert summary(found.sources) == {
        **dict.fromkeys(("hall", "kitchen", "study"), ("home", 60, None)),
        "front-door": ("home", 2, 0),
        "fridge-door": (None, 2, None),
        "porch": (None, 180, None),
    }
    assert "# Check: taken for the front door" in found.text


def test_two_rooms_are_not(inspect):
    found = inspect(devices(*ROOMS[:2], "Porch motion", "Front door"))
    assert not any(source.house for source in found.sources)


def test_without_a_front_door_the_hold_is_short_and_the_file_says_so(inspect):
    found = inspect(devices(*ROOMS))
    assert set(summary(found.sources).values()) == {("home", 60, 900)}
    assert found.text.count("# Check: the house has no front door") == 1


def test_later_rooms_and_doors_join_the_house_under_its_new_name(inspect):
    first = inspect(devices(*ROOMS, "Front door"))
    first.path.write_text(first.text.replace('"home"', '"flat"'), "utf-8")
    added = add(first.path, devices(*ROOMS, "Bedroom motion", "Back door"))
    assert summary(added) == {"bedroom": ("flat", 60, None), "back-door": ("flat", 2, 0)}


def test_later_rooms_make_no_house_that_lacks_the_earlier_ones(inspect):
    path = inspect(devices("Bedroom motion")).path
    assert set(summary(add(path, devices(*ROOMS))).values()) == {(None, 180, None)}
