import tomllib

import pytest
from hypothesis import given
from hypothesis import strategies as st

from unflap import InputError
from unflapd.config import load_config
from unflapd.config.editing import edit_source, read_config, rewrite_config, write_source

CONFIG = '''\
# The house.
[[source]]  # the washer
topic = "plug"
off_after   = '5m'   # it soaks
hysteresis = 2  # a noisy plug
name = """
[[source]]
off_after = "in a name"
"""

# Who is told.
[[notify]]
url = "json://127.0.0.1/secret"

# The camera.
[[ "source" ]]
  topic = "camera"
  mask = [
    [0, 6, 1, 2]
  ]
  # lag = 9
  [source.zones]
  desk = [0, 0, 4, 4]

[http]
listen = "127.0.0.1:1"
[[source]]
"lag" = 3
'''


def test_only_the_lines_of_the_settings_change():
    edit = edit_source(CONFIG, 0, {"off_after": "2m", "hysteresis": None, "threshold": 12.5})
    expected = CONFIG.replace("'5m'", "'2m'").replace("hysteresis", "# hysteresis")
    assert edit.text == expected.replace('"""\n\n', '"""\nthreshold = 12.5\n\n')
    assert edit.table.startswith("[[source]]  # the washer\n")
    assert edit.table.endswith("threshold = 12.5\n")


def test_a_new_key_goes_above_the_source_s_inner_table():
    edit = edit_source(CONFIG, 1, {"lag": 4})
    assert edit.text == CONFIG.replace("  ]\n", "  ]\n  lag = 4\n")


def test_a_file_from_windows_stays_one():
    def from_windows(text):
        return "\ufeff" + text.replace("\n", "\r\n")

    settings = {"lag": 4, "penalty": 2}
    edit = edit_source(from_windows(CONFIG.rstrip()), 2, settings)
    assert edit.text == from_windows(edit_source(CONFIG, 2, settings).text)


def test_sources_in_an_array_keep_their_comments():
    text = 'source = [\n  {topic = "a", lag = 3},  # first\n  {topic = "b", lag = 1},\n]\n[http]\n'
    edited = edit_source(text, 1, {"lag": None, "on_after": "1s"}).text
    assert tomllib.loads(edited)["source"] == [
        {"topic": "a", "lag": 3},
        {"topic": "b", "on_after": "1s"},
    ]
    assert '{topic = "a", lag = 3},  # first\n' in edited


@given(
    st.integers(0, 2),
    st.dictionaries(
        st.sampled_from(["off_after", "hysteresis", "lag", "threshold"]),
        st.none() | st.integers(-9, 9) | st.floats(-1e20, 1e20) | st.just("90s"),
    ),
)
def test_an_edit_means_just_its_settings_and_loses_no_comment(index, settings):
    expected = tomllib.loads(CONFIG)
    merged = expected["source"][index] | settings
    expected["source"][index] = {key: value for key, value in merged.items() if value is not None}
    edited = edit_source(CONFIG, index, settings).text
    assert tomllib.loads(edited) == expected
    for line in CONFIG.splitlines():
        assert line.partition("#")[2] in edited


@pytest.mark.parametrize(
    "text",
    [
        "",
        '[[source]]\nentity = "binary_sensor.hall"\noff_after = "never"\n'
        '[hass]\nurl = "http://127.0.0.1:1"',
        '[[source]]\nmodel = "presence"\nmask = [[0, 6, 1, 2]]\nzones = {"a b" = [0, 0, 4, 4]}',
        '[[source]]\nmodel = "score"\non = "wet"\ninvert = true\non_after = "0s"\nhysteresis = 0',
        '[[source]]\nname = "an escape: \\u001b"',
    ],
)
def test_a_source_that_is_written_out_reads_the_same(text, tmp_path):
    path = tmp_path / "unflap.toml"
    path.write_text(text)
    (source,) = load_config(path).sources
    path.write_text(write_source(source) + "".join(text.partition("[hass]")[1:]))
    assert load_config(path).sources == (source,)


OLD = '\ufeff# Notepad\r\nprefix = "a long prefix"\r\n'
NEW = 'prefix = "short"\n'


@pytest.fixture
def path(tmp_path):
    path = tmp_path / "unflap.toml"
    path.write_bytes(OLD.encode())
    return path


def test_a_rewritten_config_is_the_same_file_and_its_backup_is_private(path):
    inode = path.stat().st_ino
    backup = path.with_name("backup")
    rewrite_config(path, read_config(path), NEW, backup)
    assert (read_config(path), path.stat().st_ino) == (NEW, inode)
    assert (read_config(backup), backup.stat().st_mode & 0o777) == (OLD, 0o600)


@pytest.mark.parametrize(
    ("before", "after", "mode", "complaint"),
    [
        (OLD, "prefics = 1", 0o644, "as it was.*unknown key 'prefics'"),
        (OLD + "# since deleted", NEW, 0o644, "edited meanwhile"),
        (OLD, NEW, 0o444, "may not write"),
    ],
)
def test_a_refused_rewrite_leaves_the_file_as_it_was(path, before, after, mode, complaint):
    path.chmod(mode)
    with pytest.raises(InputError, match=complaint):
        rewrite_config(path, before, after)
    assert read_config(path) == OLD
