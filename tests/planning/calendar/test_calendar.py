from random import Random

import numpy as np
import pytest

from controller.model.time import Window
from controller.planning.calendar import timeline
from controller.planning.calendar.resources import Calendar


@pytest.mark.parametrize("page_rows", [3, 6, timeline.PAGE_ROWS])
def test_the_calendar_agrees_with_a_table_of_every_instant(page_rows, monkeypatch):
    monkeypatch.setattr(timeline, "PAGE_ROWS", page_rows)
    random, calendar, table, booked = Random(0), Calendar(), np.zeros((40, 200), dtype=np.int64), []

    def some():
        return np.array(random.sample(range(200), 5)), Window(*sorted(random.sample(range(40), 2)))

    for _ in range(400):
        if booked and random.random() < 0.45:
            resources, window, amounts = booked.pop(random.randrange(len(booked)))
            amounts = -amounts
        else:
            booked.append((*some(), np.array(random.sample(range(1, 9), 5))))
            resources, window, amounts = booked[-1]
        calendar.add(resources, amounts, window)
        table[window.start_us : window.end_us, resources] += amounts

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
    assert not calendar._timelines
