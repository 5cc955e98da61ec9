import inspect
import pickle
import sys

import pytest

from compatpatch import Edits, Unavailable


@pytest.fixture
def edits(rig):
    edits = Edits(late=True)
    yield edits
    assert not edits._roll_back()


@pytest.fixture
def core(rig, sandbox):
    sandbox.write(
        "toy/core.py",
        """
        def double(x):
            return 2 * x
        double.compiler_marker = True

        class Base:
            def method(self): return 1
            @staticmethod
            def static(): return 1
            @classmethod
            def of_class(cls): return 1

        class Child(Base): pass
        class Slotted: __slots__ = ("value",)
        """,
    )
    return rig.load("toy.core")


def plus_one(original):
    return lambda *args: original(*args) + 1


@pytest.mark.parametrize("owner", ["Base", "Child"])
@pytest.mark.parametrize("name", ["method", "static", "of_class"])
def test_wrapping_keeps_the_kind_of_method_and_reverts_to_inheritance(core, edits, owner, name):
    before = dict(vars(getattr(core, owner)))
    edits.wrap(core, f"{owner}.{name}", plus_one)
    assert getattr(core.Child(), name)() == 2
    edits._roll_back()
    assert vars(getattr(core, owner)) == before


def test_a_wrapper_is_a_plain_function_that_pickles_and_has_no_markers(core, edits):
    edits.wrap(core, "double", plus_one)
    assert inspect.isfunction(core.double) and str(inspect.signature(core.double)) == "(x)"
    assert pickle.loads(pickle.dumps(core.double)) is core.double
    assert not hasattr(core.double, "compiler_marker")


def test_names_imported_before_and_after_follow_the_patch_and_its_revert(rig, sandbox, core, edits):
    for user in ("toy_before", "toy_after"):
        sandbox.write(f"{user}.py", "from toy.core import double, double as twice\n")
    original, before = core.double, rig.load("toy_before")
    edits.wrap(core, "double", plus_one)
    after = rig.load("toy_after")
    assert [before.double(1), before.twice(1), after.twice(1)] == [3, 3, 3]
    edits._roll_back()
    assert {core.double, before.double, before.twice, after.double, after.twice} == {original}


def test_a_shared_constant_or_builtin_is_replaced_in_one_module_only(rig, core, edits):
    toy = rig.load()
    for shared in (False, list):
        core.setting = toy.setting = shared
        edits.replace(core, "setting", tuple)
        assert (core.setting, toy.setting) == (tuple, shared)


def test_a_replacement_keeps_its_own_import_of_the_original(rig, sandbox, core, edits):
    sandbox.write("toy_fix.py", "from toy.core import double\ndef better(x): return double(x) + 1\n")
    edits.replace(core, "double", rig.load("toy_fix").better)
    assert core.double(1) == 3


def test_slots_and_registry_entries_are_restored(core, edits):
    slotted, registry = core.Slotted(), {"kept": 1, "removed": 2}
    edits.set(slotted, "value", 1)
    edits.set_item(registry, "kept", 10)
    edits.set_item(registry, "added", 30)
    edits.delete_item(registry, "removed")
    assert (slotted.value, registry) == (1, {"kept": 10, "added": 30})
    edits._roll_back()
    assert not hasattr(slotted, "value") and registry == {"kept": 1, "removed": 2}


def test_what_someone_else_replaced_since_is_left_to_them(core, edits):
    edits.set(core, "double", "ours")
    core.double = "the vendor's"
    edits._roll_back()
    assert core.double == "the vendor's"


def test_one_undo_that_fails_does_not_stop_the_others(core, edits):
    edits.set(core, "added", 1)
    edits.on_revert(lambda: 1 / 0)
    assert [type(error) for error in edits._roll_back()] == [ZeroDivisionError]
    assert not hasattr(core, "added")


def test_an_alias_is_lazy_and_the_same_object_at_every_depth(rig, sandbox, edits):
    sandbox.write("toy/real/__init__.py")
    sandbox.write("toy/real/deep.py")
    toy, finders = rig.load(), list(sys.meta_path)
    edits.alias_module("toy.other", "toy.real")
    assert "toy.real" not in sys.modules
    assert rig.load("toy.other.deep") is rig.load("toy.real.deep") is toy.other.deep
    assert toy.other.deep.__spec__.name == "toy.real.deep"
    with pytest.raises(ModuleNotFoundError, match=r"toy\.other\.missing"):
        rig.load("toy.other.missing")
    edits._roll_back()
    assert not hasattr(toy, "other") and toy.real.deep and sys.meta_path == finders
    assert not [name for name in sys.modules if name.startswith("toy.other")]


@pytest.mark.parametrize("late", [False, True])
def test_a_wrap_reaches_what_earlier_patches_of_the_same_run_imported_named_or_rolled_back(rig, sandbox, late):
    sandbox.write("toy/__init__.py", "def one(): return 1\ndef other(): return 0\nsame = one\nrebound = None\n")
    sandbox.write("toy_user.py", "import toy\nfrom toy import one\ntoy.rebound = one\n")

    def wrap(name):
        return lambda edits: edits.wrap(sys.modules["toy"], name, plus_one)

    def fail(edits):
        edits.set(sys.modules["toy"], "same", None)
        rig.load("toy_user")
        wrap("other")(edits)
        raise Unavailable("no")

    def rename(edits):
        wrap("other")(edits)
        edits.set(sys.modules["toy"], "renamed", sys.modules["toy"].one)

    for number, apply in enumerate([wrap("other"), fail, rename, wrap("one"), wrap("one")]):
        rig.add(f"toy.p{number}", apply=apply)
    if late:
        rig.load()
    rig.apply()
    toy = rig.load()
    assert [f() for f in (toy.one, toy.same, toy.renamed, toy.rebound, rig.load("toy_user").one)] == [3] * 5


def test_a_wrap_reaches_a_module_that_an_earlier_patch_imported(rig, sandbox, core):
    sandbox.write("toy_user.py", "from toy.core import double\nimport toy\ntoy.core.twice = double\n")
    rig.add("toy.first", apply=lambda edits: edits.wrap(core, "double", plus_one))
    rig.add("toy.second", apply=lambda edits: (rig.load("toy_user"), edits.wrap(core, "double", plus_one)))
    rig.apply()
    assert rig.load("toy_user").double(1) == core.twice(1) == 4


def test_a_module_that_is_not_in_sys_modules_is_patched_too(core, edits):
    del sys.modules["toy.core"]
    edits.wrap(core, "double", plus_one)
    assert core.double(1) == 3
