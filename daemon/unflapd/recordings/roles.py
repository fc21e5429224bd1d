"""Which columns of a table hold the observation, the truth, the region and the time.

A wrong guess gives plausible alerts, and nobody notices. So where the names leave a doubt, the
table is refused with the option that settles it.

Columns are given out in turn, and each role chooses among those that are still free.
"""

from collections.abc import Sequence
from itertools import pairwise
from shlex import quote

from unflap import InputError
from unflapd.config.topics import named_levels
from unflapd.recordings import columns, exports, series, time_columns
from unflapd.recordings.cells import FLAGS, Kind
from unflapd.recordings.recording_file import RecordingFile
from unflapd.recordings.sheet import Sheet
from unflapd.recordings.times import has_clock
from unflapd.recordings.truth import is_class

FOR_WORDS = "for words list those that mean on: --set 'on=[\"open\"]'"

_COUNTERS = {"#", "id", "index", "row", "record", "no", "no.", "nr", "frame", "seq", "unnamed:_0"}
_BOXES = {"box", "bbox", "xmin", "x_min", "x1"}
# These do not say what was measured, so some other column may.
_BARE_NAMES = {"", "value", "val", "state", "reading", "payload"}


class Roles:
    """`truth` is the index of a column. `region` and `values` are lists of such."""

    def __init__(self, sheet: Sheet, recording: RecordingFile) -> None:
        self._sheet = sheet
        self._kinds = sheet.kinds
        self._selection = recording.selection
        self._reader = recording.reader
        #: A column with no name goes by its number.
        self.names = [name or str(number) for number, name in enumerate(sheet.names, 1)]
        self._normalized = list(map(columns.normalize, sheet.names))
        self._free = list(range(len(self.names)))
        self._state = self._find_state()
        self._confidence = self._find_confidence()
        self.topic: str | None = None  # whose named levels the region's columns fill

        self.truth = self._take_named_truth()
        self.region = self._take(self._find_region())
        if self.truth is None:
            self.truth = self._take_usual_truth()
        asked_values = self._take_asked_values()
        self.times = self._take_times()
        self.values = asked_values or self._take(self._find_values())

        #: An export of states, which may mix numbers and words.
        self.holds_states = self.values == [self._state]
        #: Those of a hub's entities, each of which stands until the next.
        self.holds_entities = self.holds_states and "_value" not in self.names
        self.other_readings = list(filter(self._is_reading, self._free))
        if self._selection.by is None and self._free:
            self._check_one_series()
        if not asked_values:
            self._note_values()
        if self.times is None:
            recording.time_advice = self._advise_on_unread_times() or self._advise_on_time_unit()

    def listed(self, chosen: Sequence[int]) -> str:
        """A column with no name is shown with its first cell."""
        shown = []
        for column in chosen:
            first_cell = self._sheet.sample[0][column]
            shown.append(self._sheet.names[column] or f"{column + 1} ({first_cell})")
        return columns.listed(shown)

    def _take(self, chosen: Sequence[int]) -> list[int]:
        taken = set(chosen)
        self._free = [column for column in self._free if column not in taken]
        return list(chosen)

    def _free_named(self, wanted: Sequence[str]) -> int | None:
        column = columns.named(self.names, wanted)
        if column in self._free:
            return column
        return None

    def _free_of_kind(self, kind: Kind) -> list[int]:
        return [column for column in self._free if self._kinds[column] is kind]

    def _find_state(self) -> int | None:
        """The column of states in an export of InfluxDB or Home Assistant."""
        names = ["_value"]
        if self._free_named(["entity_id"]) is not None:
            names.append("state")
        return self._free_named(names)

    def _find_confidence(self) -> int | None:
        """The column in which a detector says how sure it is. Beside a box, that may be `score`."""
        names = list(columns.CONFIDENCE_NAMES)
        if _BOXES.intersection(self._normalized):
            names.append("score")
        column = self._free_named(names)
        if column is not None and self._kinds[column] is Kind.NUMBER:
            return column
        return None

    # The truth.

    def _take_named_truth(self) -> int | None:
        if self._selection.label is None:
            return None
        column = columns.find(self.names, self._selection.label)
        self._take([column])
        return column

    def _take_usual_truth(self) -> int | None:
        column = self._free_named(columns.TRUTH_NAMES)
        if column is not None:
            self._take([column])
        return column

    # The region.

    def _find_region(self) -> list[int]:
        if self._selection.by is not None:
            return [columns.find(self.names, name) for name in self._selection.by]
        topic = self._selection.topic
        for_topic = columns.all_named(self.names, named_levels(topic or ""))
        if for_topic and self.truth not in for_topic:
            region = self._free_named(["region"])
            if region is None or region in for_topic:
                self.topic = topic
                return for_topic
        return self._find_sender() + self._find_class()

    def _find_sender(self) -> list[int]:
        region = self._free_named(columns.REGION_NAMES)
        if region is not None and self._kinds[region] is not Kind.EMPTY:
            return [region]
        return self._first_naming(columns.SENDER_NAMES) + self._first_naming(["zone"])

    def _first_naming(self, wanted: Sequence[str]) -> list[int]:
        """The first free column of such a name that holds names, or none."""
        for column in self._free:
            name = self._normalized[column]
            kind = self._kinds[column]
            # Numbers under `sensor` are more often its readings.
            is_numbered = kind is Kind.NUMBER and name != "sensor"
            if name in wanted and (kind is Kind.TEXT or is_numbered):
                return [column]
        return []

    def _find_class(self) -> list[int]:
        if self._confidence is None:
            return []
        for name in columns.CLASS_NAMES:
            column = self._free_named([name])
            if column is None or self._kinds[column] is not Kind.TEXT:
                continue
            classes = set(self._sheet.column(column)) - {""}
            if all(map(is_class, classes)):
                self._sheet.note(
                    f"took column {self.names[column]} for the detector's class, and made a region "
                    f"of each; if it holds the true state, give --label {quote(self.names[column])}"
                )
                return [column]
        return []

    def _check_one_series(self) -> None:
        """Refuse rows that another column may tell apart, rather than run them together."""
        regions = series.group(self._sheet, self.region)
        for column in self._free:
            if not self._tells_series_apart(column, regions):
                continue
            examples = columns.listed(list(dict.fromkeys(self._sheet.column(column))))
            region_names = [self.names[region] for region in self.region]
            together = ",".join(region_names) or "none"
            apart = ",".join([*region_names, self.names[column]])
            raise InputError(
                f"column {self.names[column]} ({examples}) may tell several series apart; "
                f"give --by {apart!r} for a region each, or --by {together!r} to run them together"
            )

    def _tells_series_apart(self, column: int, regions: list[series.Series]) -> bool:
        sheet = self._sheet
        if not series.may_hold_names(sheet, column):
            return False
        groups = series.group(sheet, [*self.region, column])
        if not len(regions) < len(groups) < len(sheet.sample):
            return False

        names = sheet.column(column)
        is_words = self._kinds[column] is Kind.TEXT and all(names)
        if is_words and column < self.values[0] and all(map(self._has_bare_name, self.values)):
            return True  # it says what the value is of
        if self.times is None:
            return False  # the rows may be shuffled, so their order says nothing
        if not self._is_reading(column) and series.take_turns(names):
            return True
        is_tangled = not series.are_in_order(regions, self.times)
        return is_tangled and series.are_in_order(groups, self.times)

    # The time.

    def _take_times(self) -> time_columns.Times | None:
        self._time_columns = []
        for column in self._free:
            if column != self._state and time_columns.is_time(self._sheet, column):
                self._time_columns.append(column)
        self._take(self._time_columns)
        if not self._selection.time:
            return time_columns.find_times(self._sheet, self._time_columns)
        name, unit = time_columns.split_unit(self._selection.time)
        column = columns.find(self.names, name)
        self._take([column])
        return time_columns.chosen_times(self._sheet, column, unit)

    def _advise_on_unread_times(self) -> str | None:
        for column in self._free_of_kind(Kind.TEXT):
            cells = self._sheet.column(column)
            if self._normalized[column] in columns.TIME_WORDS or all(map(has_clock, cells)):
                example = max(cells, key=len)[:40]
                advice = f"ignored times like {example!r}; write them like 2024-01-31 14:05:00"
                self._sheet.note(advice)
                return advice
        return None

    def _advise_on_time_unit(self) -> str | None:
        if self._time_columns:
            advice = self._ask_for_time_unit(self._time_columns[0])
            self._sheet.note(advice)
            return advice
        # A column that merely rises is worth mentioning only to a source that needs times.
        for column in self.other_readings:
            if time_columns.rises(self._sheet, column):
                return self._ask_for_time_unit(column)
        return None

    def _ask_for_time_unit(self, column: int) -> str:
        name = self.names[column]
        remedy = time_columns.ask_unit(name)
        if time_columns.may_count_days(self._sheet, column):
            remedy = f"if they are a spreadsheet's dates, name it Date, and otherwise {remedy}"
        return f"column {name} may hold the times, but has no unit; {remedy}"

    # The observation.

    def _take_asked_values(self) -> list[int]:
        """By `--columns`, or by the names of the source's classes."""
        if not self._selection.columns:
            return self._take(columns.all_named(self.names, self._reader.labels))
        values = columns.select(self.names, self._selection.columns)
        if self.truth in values:
            name = self.names[self.truth]
            raise InputError(f"{name} holds the labels; leave it out of --columns")
        return self._take(values)

    def _find_values(self) -> list[int]:
        for column in (self._state, self._confidence):
            if column in self._free:
                return [column]
        words = self._free_of_kind(Kind.TEXT)
        if self._sheet.may_be_a_log and len(words) > 1:
            self._check_one_wording(words)
        if self._reader.reads_words and words:
            return self._only_choice(_singly(words + self._free_of_kind(Kind.FLAG)))

        choices = self._find_lists_and_grids() or self._find_usual_values()
        if not choices:
            states = list(filter(self._may_hold_states, words))
            choices = [self._find_readings(), *_singly(states)]
        return self._only_choice(choices)

    def _find_lists_and_grids(self) -> list[list[int]]:
        lists = []
        figures = []
        for column in self._free:
            kind = self._kinds[column]
            if kind is Kind.TEXT or self._identifies_rows(column):
                continue
            figures.append(column)
            if kind is Kind.LIST:
                lists.append([column])
        return lists + columns.grids(self._sheet.names, figures)

    def _find_usual_values(self) -> list[list[int]]:
        choices = []
        for column in self._free:
            is_usual = self._normalized[column] in columns.OBSERVATION_NAMES
            if is_usual and not self._identifies_rows(column):
                choices.append([column])
        return choices

    def _find_readings(self) -> list[int]:
        readings = list(filter(self._is_reading, self._free))
        if not readings:
            advice = f"choose from {columns.listed(self.names)} with --columns, and {FOR_WORDS}"
            if not self._sheet.has_header:
                advice += f". If it is a log: {exports.KNOWN_FORMS}"
            raise InputError(f"no column holds numbers, on or off; {advice}")
        *others, last = readings
        # Learning from the answer would look perfect and mean nothing.
        if self.truth is None and self._is_binary(last) and not all(map(self._is_binary, others)):
            raise InputError(
                f"the observation could be any of {self.listed(readings)}; choose with --columns, "
                f"or give --label {quote(self.names[last])} if that is the true state"
            )
        return readings

    def _check_one_wording(self, words: list[int]) -> None:
        """In a log, the same place in a line may mean something else from line to line."""
        if all(len(set(self._sheet.column(column))) == 1 for column in words):
            return
        numbered = [f"{number}: {cell}" for number, cell in enumerate(self._sheet.sample[0], 1)]
        raise InputError(
            f"this looks like a log of an unknown kind; {exports.KNOWN_FORMS}. To read its "
            f"words as columns ({columns.listed(numbered, most=20)}), give --columns for the "
            "reading and --by for the region"
        )

    def _only_choice(self, choices: list[list[int]]) -> list[int]:
        if len(choices) == 1:
            return choices[0]
        options = []
        for choice in choices[:4]:
            option = self.names[choice[0]]
            if len(choice) > 1:
                option += f"..{self.names[choice[-1]]}"
            options.append(option)
        raise InputError(f"the observation could be {' or '.join(options)}; choose with --columns")

    def _has_bare_name(self, column: int) -> bool:
        return self._normalized[column] in _BARE_NAMES

    def _may_hold_states(self, column: int) -> bool:
        """Words under `state` may be the reading. Words with no name are more often a remark."""
        return bool(self._normalized[column]) and self._has_bare_name(column)

    def _is_reading(self, column: int) -> bool:
        return self._kinds[column] in (Kind.NUMBER, Kind.FLAG) and not self._identifies_rows(column)

    def _is_binary(self, column: int) -> bool:
        cells = {cell.lower().removesuffix(".0") for cell in self._sheet.column(column)}
        return cells <= {"0", "1", "-1", "", *FLAGS}

    def _identifies_rows(self, column: int) -> bool:
        """Whether it holds row numbers, or ids such as `entry_id`."""
        sheet = self._sheet
        name = self._normalized[column]
        if name in _COUNTERS or name.endswith("_id"):
            is_nitric_oxide = sheet.names[column] == "NO"
            return self._kinds[column] is not Kind.LIST and not is_nitric_oxide
        if column != 0 or len(self.names) == 1 or self._kinds[column] is not Kind.NUMBER:
            return False
        if sheet.has_header and not name:
            return True
        return _are_row_numbers(sheet.column(column))

    def _note_values(self) -> None:
        if len(self.names) == 1:
            return
        noun = "columns" if len(self.values) > 1 else "column"
        note = f"took the observation from {noun} {self.listed(self.values)}"
        left_out = []
        for column in self._free:
            if self._sheet.names[column] or self._kinds[column] is Kind.TEXT:
                left_out.append(column)
        if left_out:
            note += f"; left out {self.listed(left_out)}"
        self._sheet.note(note)


def _singly(candidates: list[int]) -> list[list[int]]:
    """A choice of one column for each."""
    return [[column] for column in candidates]


def _are_row_numbers(cells: list[str]) -> bool:
    # A reading may go up by ones for a while, but seldom from 0 or 1.
    too_few = 3 if cells[0] in ("0", "1") else 20
    if len(cells) <= too_few:
        return False
    if not all(cell.isdecimal() and len(cell) < 20 for cell in cells):
        return False
    return all(later == earlier + 1 for earlier, later in pairwise(map(int, cells)))
