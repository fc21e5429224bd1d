import pytest

from tests.unflapd.entry_point import unflap
from unflap import InputError
from unflapd.config import load_config
from unflapd.service import check

HALL = '[[source]]\nentity = "binary_sensor.hall"\n'
TOKEN = "eyJhbGciOi.eyJpc3MiOi.c2lnbmF0dXJl"


def load(folder, text):
    (folder / "unflap.toml").write_text(text)
    return load_config(folder / "unflap.toml")


def test_an_entity_names_its_region_and_is_not_subscribed_to(tmp_path):
    config = load(tmp_path, f'home_assistant = true\n[hass]\nurl = "http://hass:8123/"\n{HALL}')
    assert config.sources[0].regions({}) == ["hall"]
    assert config.subscriptions == ["unflap/+/command"]
    assert config.hass.websocket_url == "http://hass:8123/api/websocket"


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (HALL, r"needs a \[hass\] table"),
        (f'[hass]\nurl = "http://hass"\n{HALL}', "needs a token"),
        (f'[hass]\nurl = "http://hass"\ntoken_file = "none"\n{HALL}', "cannot read token_file"),
        (f'[hass]\nurl = "http://hass"\ntoken_file = "{TOKEN}"', "path of a file"),
        (f'[hass]\nurl = "http://hass"\ntoken_env = "{TOKEN}"', "name of an environment"),
        (f'[hass]\nurl = "http://me:{TOKEN}@hass"', "must not hold a login"),
        (f'[hass]\nurl = "{TOKEN}"', "must look like http://"),
        ('[hass]\nurl = "hass:8123"', "must look like http://"),
        ('[home_assistant]\nurl = "http://hass"', r"\[hass\]"),
        ('[[source]]\nentity = "Hall motion"', "must be an id like"),
        (f'{HALL}topic = "hall"', "takes the place of topic"),
        (f'{HALL}[[source]]\ntopic = "{{region}}"', "would also match the entity"),
        (f'[cluster]\nservers = ["nats://a:4222"]\n{HALL}', "a cluster cannot read"),
    ],
)
def test_a_mistake_is_named_and_the_token_is_not(tmp_path, monkeypatch, text, cause):
    monkeypatch.delenv("UNFLAP_HASS_TOKEN", raising=False)
    with pytest.raises(InputError, match=cause) as refusal:
        check(load(tmp_path, text))
    assert TOKEN not in str(refusal.value)


def test_check_does_not_speak_of_numbers_for_a_source_that_reads_words(tmp_path, monkeypatch):
    monkeypatch.setenv("UNFLAP_HASS_TOKEN", "any")
    config = tmp_path / "unflap.toml"
    config.write_text('source = [{entity = "person.ann", on = "home"}]\nhass.url = "http://[::1]"')
    said = unflap("check", "--config", str(config)).out
    assert "active when home" in said
    assert "number" not in said
