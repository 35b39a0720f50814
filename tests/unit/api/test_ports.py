"""Where a shared worker's ports are."""

from unpin.api.ports import MAX_PORTS, MAX_SLOTS, beyond_the_limit, shared_port


def test_no_two_ports_meet_and_the_first_ones_are_where_they_were_released():
    ports = {shared_port(slot, index) for slot in range(MAX_SLOTS) for index in range(MAX_PORTS)}
    assert ports == set(range(20000, 30000))
    assert shared_port(7, 0) == 20007


def test_ports_past_the_limit_are_named_unless_they_were_declared_earlier_too():
    most = list(range(1, MAX_PORTS + 1))
    assert beyond_the_limit(most) == beyond_the_limit([*most, 1]) == ""
    assert "cannot reach port 8080;" in beyond_the_limit([*most, 8080])
    assert "cannot reach port 8080 and 1 more;" in beyond_the_limit([*most, 8080, 9090])
