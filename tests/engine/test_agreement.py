"""The comparison across ranks, with threads for ranks. It runs on real ones in tests/patches."""

from tools.benchmarks.agreement import simulate


def test_the_cost_of_a_rank_does_not_grow_with_the_job():
    few, many = (simulate([{"patch": "on"}] * ranks) for ranks in (4, 256))
    assert not any(rank.error for rank in few + many)
    assert max(rank.requests for rank in many) <= max(rank.requests for rank in few) + 2


def test_every_rank_gets_one_short_message_that_names_ranks_and_patches():
    facts = [{"same": "on", "odd": "disabled" if 100 <= rank < 108 or rank == 200 else "on"} for rank in range(256)]
    assert {rank.error for rank in simulate(facts)} == {
        "The ranks do not have the same patches:\n"
        "  odd: on on ranks 0-99, 108-199, 201-255; disabled on ranks 100-107, 200"
    }


def test_ranks_that_do_not_come_are_named():
    errors = {rank.error for rank in simulate([{}, None, {}, None, None], seconds=1)}
    assert errors == {"Ranks 1, 3-4 did not call check_ranks_agree() within 1 s."}
