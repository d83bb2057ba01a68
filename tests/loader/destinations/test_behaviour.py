"""What every Destination does."""

from contextlib import suppress

import pytest

from etl_core.config.feed import DESTINATION_NAMES
from etl_core.errors import UnavailableError
from tests.loader.destinations.conftest import OnLocalStage


@pytest.fixture(params=DESTINATION_NAMES)
def site(request, open_site):
    return open_site(request.param)


def test_rows_are_at_its_location_once_however_often_and_in_whatever_company_they_are_added(site):
    first, second, late, other = site.commit(1, 2), site.commit(3), site.commit(4), site.commit(5, run="other")

    for manifests in ([first, second], [second], [late, first, other], [first, second, late, other], []):
        assert site.destination.add(manifests) == {}

    assert site.numbers() == [1, 2, 3, 4, 5]


def test_a_load_takes_the_place_of_those_that_it_supersedes_even_with_no_rows(site):
    replaced, emptied, kept = site.commit(1, 2), site.commit(3), site.commit(4)
    site.destination.add([replaced, emptied, kept])
    new = [site.commit(5, run="next", supersedes=[replaced]), site.commit(run="next", supersedes=[emptied])]

    for _ in range(2):
        assert site.destination.add(new) == {}
        assert site.numbers() == [4, 5]


def test_removing_takes_out_exactly_those_loads_and_can_be_repeated(site):
    removed, kept, never_added = site.commit(1, 2), site.commit(3), site.commit(4)
    site.destination.remove([never_added.load])
    site.destination.add([removed, kept])

    for loads in ([removed.load, never_added.load], [removed.load], []):
        site.destination.remove(loads)
        assert site.numbers() == [3]


def test_a_run_that_comes_after_a_load_has_ended_neither_doubles_it_nor_brings_it_back(site):
    removed, kept = site.commit(1), site.commit(2)
    site.destination.add([removed, kept])
    site.clear_staging()
    site.destination.remove([removed.load])

    assert kept.load.id not in site.destination.add([removed, kept])
    assert site.numbers() == [2]


def test_old_rows_stay_when_the_new_ones_are_missing(site):
    old = site.commit(1)
    site.destination.add([old])
    new = site.commit(2, run="next", supersedes=[old])
    site.clear_staging()

    with suppress(UnavailableError):
        assert new.load.id in site.destination.add([new])

    assert site.numbers() == [1]


def test_dropping_can_be_repeated_and_the_next_load_starts_a_new_table(site):
    site.destination.add([site.commit(1)])

    for _ in range(2):
        site.destination.drop()
        assert site.numbers() == []

    site.destination.add([site.commit(2, run="later")])
    assert site.numbers() == [2]


@pytest.mark.parametrize("name", DESTINATION_NAMES)
def test_it_reads_back_the_rows_that_it_has_now(name, cloud):
    site = OnLocalStage(name, cloud)
    site.destination.add([old := site.commit(1), site.commit(2, 3)])
    site.destination.remove([old.load])

    assert sorted(row["n"] for row in site.destination.rows()) == [2, 3]
