from random import Random

import numpy as np
import pytest

from controller.model.time import Window
from controller.planning.calendar import timeline
from controller.planning.calendar.resources import Calendar


@pytest.mark.parametrize("page_rows", [3, 6, timeline.PAGE_ROWS])
@pytest.mark.parametrize("asked_every", [1, 5, 60])
def test_the_calendar_agrees_with_a_table_of_every_instant(page_rows, asked_every, monkeypatch):
    monkeypatch.setattr(timeline, "PAGE_ROWS", page_rows)
    monkeypatch.setattr("controller.planning.calendar.resources._MOST_RECENT", 300)
    monkeypatch.setattr("controller.planning.calendar.resources._MOST_WAITING", 400)
    monkeypatch.setattr("controller.planning.calendar.resources._LARGE", 4)
    calendar = Calendar(200) if page_rows == 6 else Calendar()
    random, table, booked = Random(0), np.zeros((40, 200), dtype=np.int64), []

    def some():
        return np.array(random.sample(range(200), 5)), Window(*sorted(random.sample(range(40), 2)))

    for step in range(400):
        if booked and random.random() < 0.45:
            resources, window, amounts = booked.pop(random.randrange(len(booked)))
            amounts = -amounts
        else:
            booked.append((*some(), np.array(random.sample(range(1, 9), 5))))
            size = random.choice([4, 5])
            resources, window, amounts = booked[-1] = (
                booked[-1][0][:size],
                booked[-1][1],
                booked[-1][2][:size],
            )
        calendar.add(resources, amounts, window)
        table[window.start_us : window.end_us, resources] += amounts
        if step % asked_every:
            continue

        asked, (start, end) = some()
        assert (
            calendar.during(Window(start, end)).of(asked).tolist() == table[start:end, asked].max(0).tolist()
        )
        falls = np.flatnonzero((np.diff(table[start:, asked], axis=0) < 0).any(axis=1)) + start + 1
        assert calendar.releases(asked, start).tolist() == falls.tolist()
        periods = calendar.periods_above(asked, np.full(5, 4), start)
        above = [any(period.contains(instant) for period in periods) for instant in range(start, 40)]
        assert above == (table[start:, asked] > 4).any(axis=1).tolist()
        over = np.flatnonzero(table[start:end].max(0) > 9)
        assert sorted(calendar.above(np.full(200, 9), Window(start, end))) == over.tolist()

    for resources, window, amounts in booked:
        calendar.add(resources, -amounts, window)
    assert not calendar.during(Window(0, 40)).of(np.arange(200)).any()
    assert not calendar._timelines
