"""`unflap inspect --add`."""

import pytest

from tests.unflapd.inspect.commands import command, hear, retain
from tests.unflapd.inspect.house import RETAINED, ZIGBEE, binary, zigbee_devices
from unflap import InputError
from unflapd.config import load_config
from unflapd.tools.inspect import proposal, writing

NEWER = RETAINED | zigbee_devices(
    ZIGBEE | {"Kitchen PIR 2": [binary("occupancy")], "Attic leak": [binary("water_leak")]}
)
LEAK = zigbee_devices({"Attic leak": [binary("water_leak")]})


def add(path, retained, broker=None, **options):
    """The sources that were added."""
    before = load_config(path, broker)
    offered = writing.offered_in(path)
    found = proposal.propose(hear(retained), None, {}, before.prefix, before.sources, offered)
    if found.regions:
        writing.add_to(path, found, before, **options)
    return [source for source in load_config(path).sources if source not in before.sources]


def test_only_what_is_new_is_added_and_only_once(inspect):
    first = inspect(RETAINED)
    assert add(first.path, RETAINED) == []
    assert [source.region for source in add(first.path, NEWER)] == ["attic-leak", "kitchen"]
    assert first.path.read_text("utf-8").startswith(first.text)
    assert add(first.path, NEWER) == []


def test_a_new_sensor_joins_its_room_under_the_users_name_and_delay(inspect):
    first = inspect(RETAINED)
    edited = first.text.replace('region = "kitchen"', 'region = "cocina"  # mine')
    edited = edited.replace('off_after = "1m"', 'off_after = "45s"')
    first.path.write_text(edited, "utf-8")
    _, joined = add(first.path, NEWER)
    assert (joined.region, joined.off_after, joined.name) == ("cocina", 45, None)
    assert joined.house == "home"
    assert first.path.read_text("utf-8").startswith(edited)


def test_a_deleted_or_rewritten_source_does_not_come_back(inspect):
    first = inspect(RETAINED)
    blocks = [block for block in first.text.split("\n\n") if 'region = "tv"' not in block]
    first.path.write_text("\n\n".join(blocks).replace('"water_leak"', '"alarm"'), "utf-8")
    assert add(first.path, RETAINED) == []


@pytest.mark.parametrize(
    "source",
    [
        'topic = "zigbee2mqtt/Attic leak"\nregion = "roof"\nfield = "water_leak"',
        'topic = "zigbee2mqtt/{region}"\nfield = "water_leak"',
        'topic = "zigbee2mqtt/Attic leak"\nregion = "roof"\nselect = "water_leak || tamper"',
    ],
)
def test_what_a_config_written_by_hand_reads_is_not_new(source, tmp_path):
    (path := tmp_path / "own.toml").write_text(f'[[source]]\nmodel = "score"\n{source}')
    assert add(path, LEAK) == []


@pytest.mark.parametrize(
    "text",
    [
        '[[source]]\ntopic = "a"\nregion = "attic-leak"  # no line break at the end',
        '\ufeff# Notepad\r\n[[source]]\r\ntopic = "a"\r\nregion = "attic-leak"\r\n',
        '[[source]]\ntopic = "a"\nregion = "attic-leak"\n\n[http]\n# listen = "…"\n',
        '# mine\nsource = [\n  { topic = "a", region = "attic-leak" },  # also mine\n]\n[http]\n',
    ],
)
def test_a_file_keeps_its_form_and_its_regions_their_names(text, tmp_path):
    (path := tmp_path / "own.toml").write_bytes(text.encode())
    assert [source.region for source in add(path, LEAK)] == ["attic-leak-2"]
    after = path.read_bytes().decode()
    assert set(text.splitlines()) <= set(after.splitlines())
    assert after.count("\r\n") == (after.count("\n") if "\r\n" in text else 0)


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
@pytest.mark.parametrize("end", ["]", ",  # last\n]", "\n  # the end\n]"])
def test_a_list_of_sources_keeps_its_order_and_gets_the_remarks(newline, end, tmp_path):
    start = '# mine\nsource = [\n  # first\n  { topic = "a", region = "a" }'
    rest = "\nhome_assistant = true  # later\n\n# my page\n[http]\n"
    (path := tmp_path / "own.toml").write_text(start + end + rest, newline=newline)
    devices = zigbee_devices({"Loft": [binary("zone"), binary("tamper")]})
    assert [source.field for source in add(path, devices)] == ["zone"]
    assert len(add(path, LEAK)) == 1
    text = path.read_text()
    assert text.startswith(start)
    assert rest in text
    assert end.strip(",] \n") in text
    assert "# Check: cannot tell what this senses" in text
    assert "#   zigbee2mqtt/Loft tamper" in text
    assert path.read_bytes() == text.replace("\n", newline).encode()


@pytest.mark.parametrize(("topic", "region"), [("shed/pir", "garage"), ("shed/door", "garage-2")])
def test_a_region_written_by_hand_is_joined_if_it_senses_people(topic, region, tmp_path):
    own = f'[[source]]\ntopic = "{topic}"\nregion = "garage"\nmodel = "score"'
    (path := tmp_path / "own.toml").write_text(own)
    (added,) = add(path, zigbee_devices({"Garage FP1": [binary("presence")]}))
    assert added.region == region


def test_the_default_source_of_a_running_daemon_is_kept(tmp_path):
    (path := tmp_path / "own.toml").write_text('prefix = "site"\n')
    add(path, LEAK, keep_default=True)
    assert load_config(path).sources[0].topic == "site/{region}/frame"


def test_a_broker_that_only_the_command_line_names_is_written_down(tmp_path):
    (path := tmp_path / "own.toml").write_text("")
    add(path, LEAK, "mqtt://hub:1883")
    assert load_config(path).broker.url == "mqtt://hub:1883"


def test_a_room_is_joined_even_if_its_first_sensor_is_silent(inspect):
    path = inspect({"kitchen/pir": "OFF"}).path
    assert [source.region for source in add(path, {"kitchen/radar": "OFF"})] == ["kitchen"]


@pytest.mark.parametrize(
    ("setting", "region", "off_after"), [("", "cocina", 2), ("penalty = 1", "kitchen", 180)]
)
def test_a_room_is_joined_if_it_counts_seconds_and_keeps_its_usual_delay(
    tmp_path, setting, region, off_after
):
    own = f'topic = "kitchen/pir"\nregion = "cocina"\nmodel = "score"\n{setting}'
    (path := tmp_path / "own.toml").write_text(f"[[source]]\n{own}")
    (added,) = add(path, {"kitchen/pir": "OFF", "kitchen/radar": "OFF"})
    assert (added.region, added.off_after) == (region, off_after)


def test_a_link_and_the_permissions_survive(tmp_path):
    (real := tmp_path / "real.toml").write_text("")
    real.chmod(0o640)
    (link := tmp_path / "link.toml").symlink_to(real)
    add(link, LEAK)
    assert (link.is_symlink(), real.stat().st_mode & 0o777) == (True, 0o640)
    assert sorted(tmp_path.iterdir()) == [link, real]


def test_an_addition_that_would_break_the_config_leaves_it_whole(inspect):
    first = inspect(LEAK)
    twice = proposal.propose(hear(LEAK), None, {}, "unflap")
    with pytest.raises(InputError, match="as it was"):
        writing.add_to(first.path, twice, first.config)
    assert first.path.read_text("utf-8") == first.text
    assert list(first.path.parent.iterdir()) == [first.path]


async def test_an_empty_broker_gives_a_config_to_which_later_devices_are_added(
    broker, peers, tmp_path
):
    status, config, errors = await command("inspect", "--broker", broker.url, "--seconds", "0.1")
    assert status == 0
    assert "no sources yet" in errors
    (path := tmp_path / "own.toml").write_text(config)
    await retain(await peers(broker.port), LEAK)
    status, output, errors = await command("inspect", "--add", path, "--seconds", "0.2")
    assert (status, output) == (0, ""), errors
    assert [source.region for source in load_config(path).sources] == ["attic-leak"]
