"""The event log's heads, which depend on neither the order of the events nor their clocks."""

import random

import pytest

from insulator_inspect.store.events import EventLog, create_event, create_undo_event, has_conflict

KEY = ("comment", "D-1")


def append_value(log, value):
    event = create_event("edit", "ann", log.create_changes({KEY: value}, {}))
    log.append_event(event)
    return event


@pytest.mark.parametrize("seed", range(20))
def test_union_is_independent_of_order_and_clocks(seed):
    rng, logs = random.Random(seed), [EventLog([]) for _ in range(3)]
    for step in range(40):
        index = rng.randrange(3)
        log, heads = logs[index], logs[index].get_heads("comment", ["D-1"])
        if (choice := rng.random()) < 0.5:
            append_value(log, step)
            assert log.get_values(*KEY) == [step]
        elif choice < 0.7 and heads:
            log.append_event(create_undo_event("undo", "ann", [rng.choice(heads).event.id]))
        else:
            logs[index] = EventLog([*log.events.values(), *rng.choice(logs).events.values()])
    events = [event for log in logs for event in log.events.values()]
    shuffled = [event._replace(time=str(rng.random())) for event in rng.sample(events, len(events))]
    assert sorted(EventLog(shuffled).get_values(*KEY)) == sorted(EventLog(events).get_values(*KEY))


def test_two_events_that_supersede_the_same_one_conflict_unless_they_agree():
    first = append_value(EventLog([]), "first")
    for values, expected in ((["a", "b"], True), (["a", "a"], False)):
        log = EventLog([first, *(append_value(EventLog([first]), value) for value in values)])
        assert has_conflict(log.get_heads("comment", ["D-1"])) == expected


def test_event_still_supersedes_through_one_that_was_undone():
    log = EventLog([])
    _, middle, _ = (append_value(log, value) for value in ("first", "middle", "last"))
    log.append_event(create_undo_event("undo", "bob", [middle.id]))
    assert log.get_values(*KEY) == ["last"]
