"""A room's past depends on the other rooms of its house."""

import pytest

ROOMS = """
[[source]]
topic = "home/{region}"
model = "score"
off_after = "1m"
house = "home"
"""


async def test_a_room_is_let_go_by_the_same_movement_under_other_settings(houses):
    house = houses(ROOMS).hold("home/hall", "OFF", 1).hold("home/study", "OFF", 100)
    for _ in range(3):
        house.hold("home/study", "ON", 5).hold("home/study", "OFF", 900)
        house.hold("home/hall", "ON", 5).hold("home/hall", "OFF", 900).restart(away=30)
    assert house.replayed() == house.alerts

    answer = await house.past.what_if("study", house.began, house.time, {0: {"off_after": "2m"}})
    assert (answer["come"], answer["go"], answer["same"]) == ([], [], 3)
    later = [move["after"]["decided"] - move["before"]["decided"] for move in answer["move"]]
    assert later == pytest.approx([60] * 3)
