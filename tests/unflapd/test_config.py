import re
from pathlib import Path

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st
from paho.mqtt.client import topic_matches_sub

from tests.unflapd.entry_point import unflap
from unflap import InputError, load_model
from unflapd.config import Broker, Config, Http, Source, load_config, topics


@pytest.fixture
def file(tmp_path):
    return tmp_path / "unflap.toml"


def test_without_a_config_there_is_one_coverage_source():
    config = load_config()
    assert (config.subscriptions, config.sources[0].model) == (
        ["unflap/+/frame", "unflap/+/command"],
        "coverage",
    )
    assert config.broker.url == "mqtt://127.0.0.1:1883"


def test_a_file_as_windows_saves_it_reads_the_same(file):
    text = '[[source]]\nmodel = "score"\nstale_after = "1.5 MIN"\noff_after = "500ms"\n'
    file.write_bytes(text.replace("\n", "\r\n").encode("utf-8-sig"))
    (source,) = load_config(file).sources
    assert (source.stale_after, source.off_after) == (90, 0.5)


def test_paths_are_relative_to_the_config(file):
    load_model("score").replace(lag=3).save(file.parent / "mine.json")
    file.write_text('state_dir = "state"\n[[source]]\nmodel = "mine.json"\npenalty = 2')
    assert load_config(file).state_dir == file.parent / "state"
    assert "score, penalty 2, lag 3" in unflap("check --config", str(file)).out


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("[[source]]\npenalti = 1", "'penalti' in [[source]]; the nearest valid one is 'penalty'"),
        ("[broker]\nuri = 'x'", "the nearest valid one is 'url'"),
        ("[source]\nlag = 1", "write [[source]]"),
        ("prefix = ", "line 1|end of document"),
        ("[[source]]\nlag = 'four'", "source[0].lag"),
        ("[[source]]\nlag = 100000", "lag must be a whole number from 0 to 4096"),
        ("[[source]]\npenalty = -1", "penalty must be 0 or more"),
        ("[[source]]\nstale_after = 30", 'such as "500ms"'),
        ("[[source]]\nmodel = 'covrage'", "none of coverage"),
        ("[[source]]\npolarity = 'any'", "`polarity` does not apply"),
        ("[[source]]\ntopic = 'door'", "needs either {region}"),
        ("[[source]]\ntopic = 'a/x{region}'", "whole level"),
        ("[[source]]\ntopic = '$share/g/{region}'", "shared subscription"),
        ("[[source]]\ntopic = 'unflap/{region}/state'", "own output"),
        ("[[source]]\ntopic = '#'\nregion = 'all'", "own output"),
        ("[[source]]\ntopic = '+/{region}'", "own output"),
        ("[[source]]\navailability_topic = 'unflap/{region}/availability'", "own output"),
        ("[[source]]\noff_after = '2m'\npenalty = 2", "remove penalty, and set on_after"),
        ("[[source]]\non_after = 5", 'expected a delay such as "0s"'),
        ("[[source]]\non_after = 'never'", "no source can start"),
        ("[[source]]\nagree = 2", "agree = 2, but at most 1 input"),
        ("[[source]]\nlabels = ['a', 'b']", "go together"),
        ("[[source]]\nmodel = 'classes'\nlabels = ['a']", "two or more different names"),
        ("[[source]]\nmodel = 'cycle'\nrole = 'door'", "`role` does not apply"),
        ("[[source]]\nmodel = 'classes'\nlabels = ['a', 'b']\nhysteresis = 3", "less than scale"),
        ("[[source]]\nmodel = 'cycle'\nthreshold = 0", "must be above 0"),
        (
            "[[source]]\ntopic = 'a/{x}/{label}'\nmodel = 'classes'\nlabels = ['a/b', 'c']",
            "can never be the level",
        ),
        ("[[source]]\ninvert = true", "`invert` does not apply"),
        ("[[source]]\nmodel = 'score'\non = 'open'\nthreshold = 10", "reads a word as 0 or 1"),
        ("[[source]]\nmodel = 'score'\non = 'open'\nhysteresis = 0.5", "with hysteresis 0.5"),
        ("[[source]]\nmodel = 'score'\nvalid_range = [300, 5000]", "they run 300 to 5000"),
        ("[[source]]\ntopic = 'a/+'\nregion = '{x}'", "region has {x}"),
        ("[[source]]\ntopic = 'a/b'\nregion = 'r'\navailability_topic = 'a/#'", "another topic"),
        ("[[source]]\ntopic = 'unflap/{region}/command'", "takes its commands"),
        (
            "[[source]]\ntopic = 'a/+'\nregion = 'r'\nagree = 2\n"
            "model = 'classes'\nlabels = ['a', 'b', 'c']",
            "needs two labels",
        ),
        (
            "[[source]]\ntopic = 'a'\nregion = 'r'\nagree = 2\n"
            "[[source]]\ntopic = 'b'\nregion = 'r'\non_after = 'never'",
            "at most 1 input(s) that can start it",
        ),
        ("[[source]]\nfield = 'a'\nselect = 'a'", "set only one"),
        ("[[source]]\ntopic = 'a/{x}'\nregion = '{x}-{y}'", "region has {y}"),
        ("[[source]]\ntopic = 'a/{x}'\navailability_topic = 'b/{y}'", "availability_topic has {y}"),
        ("[[source]]\ntopic = 'a/{x}'\n[[source]]\ntopic = 'a/{y}'", "name the same regions"),
        ("[[source]]\n[[source]]", "name the same regions"),
        ("[[source]]\ntopic = 'x'\nregion = 'a/b'", "holds /"),
        ("[[source]]\nshape = [8, 8]", "takes a 12x12 grid"),
        ("[[source]]\nshape = [12, 12]\nzones = {a = [1, 1, 12, 12]}", "does not fit"),
        ("[[source]]\nzones = {a = [0, 0, 9999, 9999]}", "larger than a frame"),
        ("[[source]]\navailability_topic = 'unflap/+/frame'", "another topic"),
        ("[[source]]\nmodel = '~nobody9/m.json'", "none of coverage"),
        ("[broker]\nurl = 'mqtt://a..b'", "must look like mqtt://"),
        ("[broker]\nurl = 'localhost:1883'", "must look like mqtt://"),
        ("[broker]\nurl = 'mqtt://me:hunter2@host'", "must not hold a login"),
        ("[broker]\nca_file = 'ca.pem'", "need a url that starts with mqtts"),
        ("[broker]\nurl = 'mqtts://host'\nca_file = 'ca.pem'", "cannot use ca_file"),
        ("[broker]\nusername = 'me'\npassword_file = 'absent'", "cannot read password_file"),
        ("[broker]\npassword = 'hunter2'", "'password_file'"),
    ],
)
def test_a_mistake_gets_one_message_that_names_it(file, text, cause):
    file.write_text(text)
    result = unflap("check --config", str(file))
    assert (result.status, result.err.count("\n")) == (2, 1)
    assert any(each in result.err for each in cause.split("|"))
    assert "hunter2" not in result.err


def test_every_setting_is_in_the_reference():
    page = (Path(__file__).parents[2] / "docs/config.md").read_text()
    tables = (Config, Broker, Http, Source)
    names = {field.encode_name for table in tables for field in msgspec.structs.fields(table)}
    assert names <= set(re.findall(r"[`\[](\w+)[`\]]", page))


LEVELS = st.lists(st.sampled_from(["a", "b", "+"]), min_size=1, max_size=3)
PATTERNS = st.builds(
    lambda levels, rest: "/".join(levels) + rest, LEVELS, st.sampled_from(["", "/#"])
)


@given(PATTERNS, PATTERNS, LEVELS)
def test_patterns_match_as_mqtt_says(first, second, levels):
    topic = "/".join(levels).replace("+", "c")
    matches = [topics.match(pattern, topic) is not None for pattern in (first, second)]
    assert matches[0] == topic_matches_sub(first, topic)
    assert topics.overlap(first, second) or not all(matches)


@given(st.lists(PATTERNS, max_size=4), LEVELS)
def test_a_wanted_topic_matches_exactly_one_subscription(patterns, levels):
    topic = "/".join(levels).replace("+", "c")
    matched = sum(topic_matches_sub(each, topic) for each in topics.disjoint_filters(patterns))
    assert any(topic_matches_sub(each, topic) for each in patterns) <= matched <= 1


def any_pattern(levels, open_ended):
    named = [level.replace("{}", f"{{name{position}}}") for position, level in enumerate(levels)]
    if open_ended or not named:
        named.append("#")
    return "/".join(named)


ANY_LEVELS = st.lists(st.sampled_from(["a", "b", "", "+", "{}"]), max_size=3)
ANY_PATTERNS = st.builds(any_pattern, ANY_LEVELS, st.booleans())
ANY_TOPICS = st.lists(st.sampled_from(["a", "b", "", "+", "#", "{name0}"]), max_size=4)


@given(st.lists(st.tuples(ANY_PATTERNS, ANY_TOPICS.map("/".join), ANY_PATTERNS)))
def test_an_index_finds_what_trying_every_pattern_would(steps):
    index = topics.Index()
    added = []
    for number, (pattern, topic, other) in enumerate(steps):
        index.add(pattern, number)
        added.append((pattern, number))
        matching = [value for known, value in added if topics.capture(known, topic) is not None]
        assert index.matching(topic) == matching
        overlapping = [value for known, value in added if topics.overlap(known, other)]
        assert index.overlapping(other) == overlapping
        if other in dict(added):
            index.remove(other)
            added = [(known, value) for known, value in added if known != other]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('prefix =\N{NO-BREAK SPACE}"home"', "line 1, column 9.*no-break space"),
        ("\r\nprefix = “home”", "line 2.*left double quotation mark"),
        ('```toml\nprefix = "home"\n```', "remove the ``` lines"),
        ('[[source]]\nthreshold = "5"', r"`float`.*source\[0\].threshold.*takes no quotes"),
        ('prefix = ""', "empty.*in prefix"),
    ],
)
def test_a_mistake_from_pasting_is_named(tmp_path, text, cause):
    path = tmp_path / "unflap.toml"
    path.write_text(text, "utf-8")
    with pytest.raises(InputError, match=cause):
        load_config(path)
