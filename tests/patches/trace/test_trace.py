"""What `compatpatch trace` says of a job is held against the same job on plain torch."""

import json
import sys
from pathlib import Path

import pytest

from tests.conftest import Sandbox
from tests.patches.stack import only_on

pytestmark = [pytest.mark.unforked, only_on("2.4", "2.7", "2.10", "2.16")]
PROGRAM = Path(__file__).with_name("program.py").read_text()
LINES = {
    text.split('"')[1]: f"train.py:{number}"
    for number, text in enumerate(PROGRAM.splitlines(), 1)
    if ": lambda" in text
}


class Job(Sandbox):
    def __init__(self, folder):
        super().__init__(folder)
        self.write("train.py", PROGRAM)
        self.write("site/shelf.py", "def shifted_total(x):\n    return x.sum(0).fill_(1)")
        self.write("site/shelf-1.dist-info/METADATA")
        self.environment["PYTHONPATH"] += f":{folder / 'site'}"

    def outcome(self, *command, **variables):
        result = self.cli(*command, "--", sys.executable, "train.py", "outcome.json", **variables)
        assert result.returncode == 0, result.stderr
        self.text = result.stdout
        return json.loads((self.folder / "outcome.json").read_text())

    def entries(self, section, case):
        return [entry for entry in self.report[section] if LINES[case] in (entry["line"], entry["caller"])]


@pytest.fixture(scope="module")
def job(tmp_path_factory):
    job = Job(tmp_path_factory.mktemp("job"))
    job.plain = job.outcome("run", COMPATPATCH_DISABLE="1")
    job.traced = job.outcome("trace", "--json", "report.json")
    job.report = json.loads((job.folder / "report.json").read_text())
    return job


def test_each_line_is_said_to_do_what_it_does_on_plain_torch(job):
    said = {case: next((x for x in ("raises", "wrong") if job.entries(x, case)), "right") for case in LINES}
    if any(entry["operator"] == "redistribute" for entry in job.report["raises"]):  # on the line that reads it
        said["average"] = "raises"
    assert said == job.plain["outcomes"] and {"right", "wrong", "raises"} == set(said.values())
    assert set(job.traced["outcomes"].values()) == {"right"}
    assert (job.report["problems"], job.report["unconfirmed"], job.report["ranks"]) == ([], [], [0, 1])


def test_a_line_that_is_right_and_free_does_not_appear(job):
    assert f"{LINES['free']} " not in job.text and f"{LINES['lost write']} " in job.text


def test_a_wrong_call_has_its_operator_placements_count_and_numbers(job):
    (entry,) = job.entries("wrong", "library")
    assert (entry["line"], entry["caller"]) == ("shelf.py:2", LINES["library"])
    assert (entry["operator"], entry["inputs"], entry["count"]) == ("aten.fill_.Scalar", ["Partial(sum)"], 3)
    assert (entry["replayed_on"], entry["evidence"]) == ("own", "2 where one device gives 1")


def test_a_backward_call_is_put_on_its_forward_line(job):
    assert ("backward", "aten.unfold_backward") in [
        (x["phase"], x["operator"]) for x in job.entries("raises", "backward")
    ]


def test_a_gather_has_its_bytes_and_a_way_around(job):
    (move,) = job.entries("communication", "gather")
    assert (move["collective"], move["count"], move["bytes"]) == ("all-gather", 3, 3 * 64)
    assert move["avoid"] == {"argument": "self", "placements": "Shard(1)"}
    sizes = [move["bytes"] for move in job.report["communication"]]
    assert sizes == sorted(sizes, reverse=True)


def test_the_job_runs_alike_with_the_patches_that_it_used_and_untraced(job):
    name, _, patches = job.text.splitlines()[-1].partition("=")
    assert "sharding.dimensions" in patches and "sharding.linalg" not in patches and "fsdp.methods" not in patches
    assert job.outcome("run", **{name: patches}) == job.traced  # the count of collectives too


@only_on("2.7")
def test_what_the_first_call_a_narrow_type_or_an_earlier_write_would_hide(sandbox):
    sandbox.write(
        "train.py",
        """\
        import torch
        from torch.distributed.fsdp import fully_shard
        from torch.distributed.tensor import Shard, distribute_tensor
        from compatpatch.patches.checks import on_ranks
        @on_ranks(2)
        def main(mesh):
            x = distribute_tensor(torch.arange(16.0).view(4, 4), mesh, [Shard(0)])
            x.sum().div_(4)
            x.sum() + 1
            for step in range(3): x.sum() + step
            for step in range(3): x.sum() + 0
            for step in range(3): x.sum() + (step + 1)
            torch.full_like(x, 8, dtype=torch.bfloat16).sum() + 1
            x.max(0)
            fully_shard(torch.nn.Linear(2, 2), mesh=mesh)(torch.ones(1, 2)).sum().backward()
            (x / 10).norm() + 1e-6
            for step in range(2): torch.add(x.sum(), 1, alpha=step)
        main()
        """,
    )
    assert sandbox.cli("trace", "--json", "report.json", "--", sys.executable, "train.py").returncode == 0
    report = json.loads((sandbox.folder / "report.json").read_text())
    assert [(each["line"], each["count"], each["evidence"]) for each in report["wrong"]] == [
        ("train.py:8", 1, "120 where one device gives 30"),
        ("train.py:9", 1, "122 where one device gives 121"),
        ("train.py:10", 2, "122 where one device gives 121"),
        ("train.py:12", 3, "122 where one device gives 121"),
        ("train.py:13", 1, "130 where one device gives 129"),
        ("train.py:14", 1, "1 where one device gives 3, in `indices` and not in `values`"),
        ("train.py:15", 1, "2 where one device gives 1"),
        ("train.py:17", 1, "122 where one device gives 121"),
    ]
    assert report["wrong"][-2]["patch"] == "collectives.gloo-reductions" and not report["unconfirmed"]


@only_on("2.7")
def test_a_compiled_line_is_seen_and_a_failure_in_backward_stays_the_jobs(sandbox):
    sandbox.write(
        "train.py",
        """\
        import torch
        from torch.distributed.tensor import DTensor, Partial
        from torch.distributed.tensor._op_schema import OpSpec
        from compatpatch.patches.checks import on_ranks
        @on_ranks(2)
        def main(mesh):
            x = DTensor.from_local(torch.ones(2, requires_grad=True), mesh, [Partial()])
            y = torch.compile(lambda x: x + 1, backend="aot_eager", fullgraph=True)(x)
            y.register_hook(lambda gradient: 1 / 0)
            assert not torch.is_anomaly_enabled()
            y.sum().backward()
        main()
        """,
    )
    result = sandbox.cli("trace", "--", sys.executable, "train.py")
    assert result.returncode == 1 and "ZeroDivisionError" in result.stderr and "Error detected" not in result.stderr
    assert "wrong on plain torch:\n  train.py:8 (compiled)  aten.add.Tensor of Partial(sum)  [" in result.stdout
    assert "train.py:3  torch.distributed.tensor._op_schema.OpSpec  [moves.dtensor]" in result.stdout
