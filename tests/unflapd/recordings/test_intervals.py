from datetime import datetime

import numpy as np
import pytest

from unflap import InputError
from unflapd.recordings import Intervals

ORIGIN = datetime(2024, 1, 13, 10).timestamp()


def labels(intervals, offsets, region="hall"):
    names = ["idle", "active"]
    found = intervals.labels(region, ORIGIN + np.array(offsets, float), names, ORIGIN)
    return [names[at] if at >= 0 else None for at in found]


@pytest.mark.parametrize(
    "text",
    [
        "start,end\n60,90.5\n",
        "60,90.5",
        "From;To\r\n60;90,5\r\n",
        "start,end\n1m,90.5s\n",
        "start,end\n+1:00,+0:01:30.5\n",
        f"start,end\n{ORIGIN + 60},{ORIGIN + 90.5}\n",
        "start,end\n2024-01-13T10:01:00,2024-01-13 10:01:30.5\n",
        "Visits\n\nEnd time\tStart time\tLabel\n13.01.2024 10:01:31\t1/13/2024 10:01 AM\tON\n",
    ],
)
def test_a_span_holds_its_start_and_the_rest_is_idle(saved, text):
    found = labels(Intervals.read(saved(text)), [0, 59, 60, 90, 91])
    assert found == ["idle", "idle", "active", "active", "idle"]


def test_later_rows_win_and_regions_keep_to_their_own(saved):
    spans = Intervals.read(
        saved("start,end,label,region\n0s,30s,cat,\n10s,20s,dog,Hall\n25s,40s,-1,\n")
    )
    assert labels(spans, [5, 15, 20, 27, 40]) == ["cat", "dog", "cat", None, "idle"]
    assert labels(spans, [15], "yard") == ["cat"]


def test_spans_that_miss_every_frame_are_an_error(saved):
    spans = Intervals.read(saved("start,end\n10,20\n30,40\n"))
    labels(spans, [25])
    with pytest.raises(InputError, match="no frame falls in any span"):
        spans.check()
    labels(spans, [15])
    spans.check()
    assert spans.notes == ["spans that label no frame: 1, from line 3"]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("start,end\n20,10\n", "line 2: the span ends before it starts"),
        ("start,end\n10,20\n30,\n", "line 3: a span needs both"),
        ("start,end\n10,20\n30\n", "line 3"),
        ("start,end\n10,20\nnoon,50\n", "line 3"),
        ("start,end\n10:01,10:02\n", "time of day or an offset"),
        ("start,end\n01/02/2024 10:00,01/02/2024 11:00\n", "day/month or month/day"),
        ("start,end\n45304.41667,45304.4375\n", "spreadsheet's date"),
        ("start_ms,end_ms\n100,200\n", "give seconds"),
        ("a,b\n1.5,2\n", "one column named start and one end"),
    ],
)
def test_a_doubtful_span_is_refused(saved, text, cause):
    with pytest.raises(InputError, match=cause):
        Intervals.read(saved(text))
