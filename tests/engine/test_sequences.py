"""Any sequence of applying and reverting leaves what applying the survivors alone would."""

import sys
from types import ModuleType

from hypothesis import given, settings
from hypothesis import strategies as st

from compatpatch import State

from .conftest import Rig

NAMES = "abcde"
patch_sets = st.fixed_dictionaries(
    {
        name: st.tuples(
            st.sets(st.sampled_from(["first", "second", "third"]), min_size=1),
            st.sets(st.sampled_from(NAMES[:index])) if index else st.just(set()),
        )
        for index, name in enumerate(NAMES)
    }
)
steps = st.lists(st.tuples(st.booleans(), st.sampled_from([*NAMES, "*"])), max_size=12)


def wrapping(toy, name, functions):
    def apply(edits):
        for function in functions:
            edits.wrap(toy, function, lambda inner: lambda: [*inner(), name])

    return apply


@settings(derandomize=True, database=None, deadline=None, max_examples=150)
@given(patch_sets, steps)
def test_stacked_patches_in_any_order(patches, steps):
    toy = sys.modules["toy"] = ModuleType("toy")
    vars(toy).update(__version__="1.5", first=lambda: (), second=lambda: (), third=lambda: ())
    pristine, rig, on = dict(vars(toy)), Rig(), set()

    def needs(name):
        return {name}.union(*map(needs, patches[name][1]))

    try:
        for name, (functions, required) in sorted(patches.items()):
            rig.add(f"toy.{name}", apply=wrapping(toy, name, functions), requires=[f"toy.{r}" for r in required])
        for apply, name in steps:
            (rig.apply if apply else rig.revert)(f"toy.{name}")
            chosen = set(NAMES) if name == "*" else {name}
            on = on.union(*map(needs, chosen)) if apply else on - chosen
            expected = [name for name in NAMES if needs(name) <= on]
            assert [s.id[-1] for s in rig.engine.statuses() if s.state is State.ACTIVE] == expected
            for function in ("first", "second", "third"):
                assert sorted(getattr(toy, function)()) == [name for name in expected if function in patches[name][0]]
    finally:
        rig.revert()
        del sys.modules["toy"]
    assert vars(toy) == pristine
