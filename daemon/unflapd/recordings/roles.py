"""Which columns of a table hold the observation, the label, the region and the time.

A wrong guess gives plausible alerts, and nobody notices. So where the names leave a doubt, the
table is refused with the option that settles it.
"""

from collections import defaultdict
from collections.abc import Sequence
from itertools import pairwise
from shlex import quote

import numpy as np

from unflap import InputError
from unflapd.config.topics import named_levels
from unflapd.recordings import columns, exports, time_columns
from unflapd.recordings.cells import FLAGS, Kind, is_class, same_name
from unflapd.recordings.files import RecordingFile
from unflapd.recordings.sheet import Sheet
from unflapd.recordings.times import has_clock

FOR_WORDS = "for words list those that mean on: --set 'on=[\"open\"]'"

_COUNTERS = {"#", "id", "index", "row", "record", "no", "no.", "nr", "frame", "seq", "unnamed:_0"}
_BOXES = {"box", "bbox", "xmin", "x_min", "x1"}
# These do not say what was measured, so some other column may.
_BARE_NAMES = {"", "value", "val", "state", "reading", "payload"}
_LEAST_TURNS = 0.25  # the share of rows in which another sender takes over


class Roles:
    """Columns are known by their places. A column with no name goes by its number."""

    def __init__(self, sheet: Sheet, recording: RecordingFile) -> None:
        self._sheet = sheet
        self._selection = recording.selection
        self._reader = recording.reader
        self.names = [name or str(at + 1) for at, name in enumerate(sheet.names)]
        # The columns that have no role yet.
        self._free = list(range(len(self.names)))
        self._state = self._find_state()
        self._confidence = self._find_confidence()
        self.topic: str | None = None  # whose named levels the region's columns fill

        self.label = self._take_named_label()
        self.region = self._take(self._find_region())
        if self.label is None:
            self.label = self._take_usual_label()
        asked = self._take_asked_values()
        self.times = self._take_times()
        self.values = asked or self._take(self._find_values())
        #: An export of states, which may mix numbers and words.
        self.holds_states = self.values == [self._state]
        #: Those of a hub's entities, each of which stands until the next.
        self.holds_entities = self.holds_states and "_value" not in self.names
        self.other_readings = [at for at in self._free if self._is_reading(at)]
        if self._selection.by is None and self._free:
            self._check_one_series()
        if not asked:
            self._note_values()
        if self.times is None:
            recording.time_advice = self._time_advice()

    def _take(self, places: Sequence[int]) -> list[int]:
        self._free = [at for at in self._free if at not in places]
        return list(places)

    def _named(self, wanted: Sequence[str]) -> int | None:
        at = columns.named(self.names, wanted)
        return at if at in self._free else None

    def listed(self, places: Sequence[int]) -> str:
        """A column with no name is shown with its first cell."""
        first_row = self._sheet.sample[0]
        names = self._sheet.names
        return columns.listed([names[at] or f"{at + 1} ({first_row[at]})" for at in places])

    def _find_state(self) -> int | None:
        has_entities = self._named(["entity_id"]) is not None
        return self._named(["_value", "state"] if has_entities else ["_value"])

    def _find_confidence(self) -> int | None:
        """The column in which a detector says how sure it is. Beside a box, that may be `score`."""
        boxed = any(columns.fold(name) in _BOXES for name in self.names)
        at = self._named([*columns.CONFIDENCE_NAMES, *(["score"] if boxed else [])])
        return at if at is not None and self._sheet.kinds[at] is Kind.NUMBER else None

    # The label.

    def _take_named_label(self) -> int | None:
        if self._selection.label is None:
            return None
        return self._take([columns.find(self.names, self._selection.label)])[0]

    def _take_usual_label(self) -> int | None:
        at = self._named(columns.LABEL_NAMES)
        return None if at is None else self._take([at])[0]

    # The region.

    def _find_region(self) -> list[int]:
        if self._selection.by is not None:
            return [columns.find(self.names, name) for name in self._selection.by]
        levels = columns.filling(self.names, named_levels(self._selection.topic or ""))
        if levels and self.label not in levels and self._named(["region"]) in (None, *levels):
            self.topic = self._selection.topic
            return levels
        return self._find_sender() + self._find_class()

    def _find_sender(self) -> list[int]:
        at = self._named(columns.REGION_NAMES)
        if at is not None and self._sheet.kinds[at] is not Kind.EMPTY:
            return [at]
        senders = [at for at in self._free if self._names_a(at, columns.SENDER_NAMES)]
        zones = [at for at in self._free if self._names_a(at, ["zone"])]
        return senders[:1] + zones[:1]

    def _names_a(self, at: int, wanted: Sequence[str]) -> bool:
        name = columns.fold(self.names[at])
        kind = self._sheet.kinds[at]
        # Numbers under `sensor` are more often its readings.
        is_numbered = kind is Kind.NUMBER and name != "sensor"
        return name in wanted and (kind is Kind.TEXT or is_numbered)

    def _find_class(self) -> list[int]:
        for name in columns.CLASS_NAMES if self._confidence is not None else ():
            at = self._named([name])
            if at is None or self._sheet.kinds[at] is not Kind.TEXT:
                continue
            if all(map(is_class, {*self._sheet.column(at)} - {""})):
                self._sheet.note(
                    f"took column {self.names[at]} for the detector's class, and made a region of "
                    f"each; if it holds the true state, give --label {quote(self.names[at])}"
                )
                return [at]
        return []

    def _check_one_series(self) -> None:
        """Refuse rows that another column may tell apart, rather than run them together."""
        sheet = self._sheet
        regions = self._series(self.region)
        is_tangled = self.times is not None and not self._is_in_order(regions)
        is_bare = all(columns.fold(sheet.names[at]) in _BARE_NAMES for at in self.values)
        for at in self._free:
            cells = sheet.column(at)
            is_words = sheet.kinds[at] is Kind.TEXT and all(cells)
            is_numbering = all(map(str.isdecimal, cells)) and 2 * len({*cells}) <= len(cells)
            if not (is_words or is_numbering):
                continue
            series = self._series([*self.region, at])
            if not len(regions) < len(series) < len(cells):
                continue
            names_the_value = is_bare and is_words and at < self.values[0]
            names_senders = not self._is_reading(at) and self._takes_turns(cells)
            if names_the_value or names_senders or (is_tangled and self._is_in_order(series)):
                before = ",".join(self.names[place] for place in self.region)
                after = ",".join(self.names[place] for place in [*self.region, at])
                raise InputError(
                    f"column {self.names[at]} ({columns.listed(list(dict.fromkeys(cells)))}) may "
                    f"tell several series apart; give --by {after!r} for a region each, "
                    f"or --by {before or 'none'!r} to run them together"
                )

    def _takes_turns(self, cells: list[str]) -> bool:
        """Senders interrupt each other all the time, whereas a mode or a status lasts."""
        if self.times is None:
            return False  # the rows may be shuffled
        changes = sum(earlier != later for earlier, later in pairwise(cells))
        return changes > len({*cells}) and changes >= _LEAST_TURNS * len(cells)

    def _series(self, places: list[int]) -> list[list[list[str]]]:
        """The sample's rows, grouped by these columns."""
        groups = defaultdict(list)
        for cells in self._sheet.sample:
            groups[tuple(same_name(cells[at]) for at in places)].append(cells)
        return list(groups.values())

    def _is_in_order(self, series: list[list[list[str]]]) -> bool:
        """Whether the times of each series run one way, and none comes twice."""
        if self.times is None:
            return False
        for rows in series:
            try:
                steps = np.diff(self.times.read(rows))
            except InputError:
                return False  # the converter names the line
            if not ((steps > 0).all() or (steps < 0).all()):
                return False
        return True

    # The time.

    def _take_times(self) -> time_columns.Times | None:
        sheet = self._sheet
        candidates = [at for at in self._free if at != self._state]
        self._time_places = [at for at in candidates if time_columns.is_time(sheet, at)]
        if self._selection.time:
            name, unit = time_columns.split_unit(self._selection.time)
            at = columns.find(self.names, name)
            self._take([at, *self._time_places])
            return time_columns.chosen_times(sheet, at, unit)
        return time_columns.find_times(sheet, self._take(self._time_places))

    def _time_advice(self) -> str | None:
        sheet = self._sheet
        for at in self._free:
            if sheet.kinds[at] is not Kind.TEXT:
                continue
            is_named_time = columns.fold(self.names[at]) in columns.TIME_WORDS
            if is_named_time or all(map(has_clock, sheet.column(at))):
                example = max(sheet.column(at), key=len)[:40]
                advice = f"ignored times like {example!r}; write them like 2024-01-31 14:05:00"
                sheet.note(advice)
                return advice
        rising = [at for at in self.other_readings if time_columns.rises(sheet, at)]
        for at in self._time_places + rising:
            name = self.names[at]
            remedy = time_columns.ask_unit(name)
            if time_columns.may_count_days(sheet, at):
                remedy = f"if they are a spreadsheet's dates, name it Date, and otherwise {remedy}"
            advice = f"column {name} may hold the times, but has no unit; {remedy}"
            if at in self._time_places:
                sheet.note(advice)
            return advice
        return None

    # The observation.

    def _take_asked_values(self) -> list[int]:
        """By `--columns`, or by the names of the source's classes."""
        if self._selection.columns:
            values = columns.select(self.names, self._selection.columns)
            if self.label in values:
                name = self.names[self.label]
                raise InputError(f"{name} holds the labels; leave it out of --columns")
            return self._take(values)
        return self._take(columns.filling(self.names, self._reader.labels))

    def _find_values(self) -> list[int]:
        sheet = self._sheet
        for at in (self._state, self._confidence):
            if at in self._free:
                return [at]
        words = [at for at in self._free if sheet.kinds[at] is Kind.TEXT]
        if sheet.may_be_a_log and len(words) > 1:
            self._check_one_wording(words)
        if self._reader.reads_words and words:
            switches = [at for at in self._free if sheet.kinds[at] is Kind.FLAG]
            return self._only([[at] for at in words + switches])
        rest = [at for at in self._free if not self._counts_rows(at)]
        lists = [[at] for at in rest if sheet.kinds[at] is Kind.LIST]
        grids = columns.families(sheet.names, [at for at in rest if at not in words])
        usual = [[at] for at in rest if columns.fold(self.names[at]) in columns.OBSERVATION_NAMES]
        if choices := lists + grids or usual:
            return self._only(choices)
        numeric = [at for at in rest if self._is_reading(at)]
        if not numeric:
            advice = f"choose from {columns.listed(self.names)} with --columns, and {FOR_WORDS}"
            if not sheet.headed:
                advice += f". If it is a log: {exports.KNOWN_FORMS}"
            raise InputError(f"no column holds numbers, on or off; {advice}")
        *others, last = numeric
        # Learning from the answer would look perfect and mean nothing.
        if self.label is None and self._is_binary(last) and not all(map(self._is_binary, others)):
            raise InputError(
                f"the observation could be any of {self.listed(numeric)}; choose with --columns, "
                f"or give --label {quote(self.names[last])} if that is the true state"
            )
        states = [[at] for at in words if columns.fold(self.names[at]) in _BARE_NAMES]
        return self._only([numeric, *states])

    def _check_one_wording(self, words: list[int]) -> None:
        """In a log, the same place in a line may mean something else from line to line."""
        if any(len({*self._sheet.column(at)}) > 1 for at in words):
            cells = enumerate(self._sheet.sample[0], 1)
            numbered = columns.listed([f"{number}: {cell}" for number, cell in cells], most=20)
            raise InputError(
                f"this looks like a log of an unknown kind; {exports.KNOWN_FORMS}. To read its "
                f"words as columns ({numbered}), give --columns for the reading and --by for "
                "the region"
            )

    def _only(self, choices: list[list[int]]) -> list[int]:
        if len(choices) == 1:
            return choices[0]
        options = []
        for places in choices[:4]:
            ends = dict.fromkeys((self.names[places[0]], self.names[places[-1]]))
            options.append("..".join(ends))
        raise InputError(f"the observation could be {' or '.join(options)}; choose with --columns")

    def _is_reading(self, at: int) -> bool:
        return self._sheet.kinds[at] in (Kind.NUMBER, Kind.FLAG) and not self._counts_rows(at)

    def _is_binary(self, at: int) -> bool:
        cells = {cell.lower().removesuffix(".0") for cell in self._sheet.column(at)}
        return cells <= {"0", "1", "-1", "", *FLAGS}

    def _counts_rows(self, at: int) -> bool:
        """Or identifies something else, like `entry_id`."""
        sheet = self._sheet
        name = columns.fold(sheet.names[at])
        if name in _COUNTERS or name.endswith("_id"):
            return sheet.kinds[at] is not Kind.LIST and sheet.names[at] != "NO"  # nitric oxide
        if at or len(sheet.names) == 1 or sheet.kinds[at] is not Kind.NUMBER:
            return False
        if sheet.headed and not name:
            return True
        cells = sheet.column(at)
        enough = len(cells) > (3 if cells[0] in ("0", "1") else 20)
        whole = enough and all(cell.isdecimal() and len(cell) < 20 for cell in cells)
        return whole and all(int(b) == int(a) + 1 for a, b in pairwise(cells))

    def _note_values(self) -> None:
        sheet = self._sheet
        if len(self.names) == 1:
            return
        plural = "s" if len(self.values) > 1 else ""
        text = f"took the observation from column{plural} {self.listed(self.values)}"
        left_out = [at for at in self._free if sheet.names[at] or sheet.kinds[at] is Kind.TEXT]
        sheet.note(f"{text}; left out {self.listed(left_out)}" if left_out else text)
