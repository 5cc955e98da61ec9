import signal
import subprocess
import sys

import pytest

IS_ON = "import sys; print('compatpatch.auto' in sys.modules)"


def run(sandbox, *command, **options):
    return sandbox.cli("run", "--", *command, **options)


def test_scripts_modules_and_spawned_children_start_with_the_patches(sandbox):
    sandbox.write(
        "train.py",
        f"""
        import multiprocessing, subprocess, sys
        {IS_ON}
        if __name__ == "__main__":
            child = multiprocessing.get_context("spawn").Process()
            child.start()
            child.join()
            subprocess.run([sys.executable, "-c", {IS_ON!r}])
        """,
    )
    assert sandbox.run("train.py").stdout.split() == ["False"] * 3
    for how in (["train.py"], ["-m", "train"]):
        assert run(sandbox, sys.executable, *how).stdout.split() == ["True"] * 3


def test_arguments_input_and_exit_status_are_kept(sandbox):
    arguments = ["--", "--help", "two words", "", "$(echo no); *"]
    program = "import sys; print(sys.argv[1:], input()); sys.exit(7)"
    result = run(sandbox, sys.executable, "-c", program, *arguments, stdin="typed")
    assert (result.returncode, result.stdout) == (7, f"{arguments} typed\n")


def test_signals_reach_the_command_and_none_is_left_ignored(sandbox):
    command = [sys.executable, "-m", "compatpatch", "run", "sh", "-c", "echo ready; exec sleep 600"]
    for number in (signal.SIGTERM, signal.SIGPIPE):
        with subprocess.Popen(command, env=sandbox.environment, stdout=subprocess.PIPE) as process:
            process.stdout.readline()
            process.send_signal(number)
            assert process.wait(60) == -number


@pytest.mark.parametrize("ending", ["", "import missing_module"])
def test_an_existing_sitecustomize_runs_once_even_when_nested(sandbox, ending):
    sandbox.write("sitecustomize.py", f"import builtins\nbuiltins.RAN = getattr(builtins, 'RAN', 0) + 1\n{ending}")
    nested = [sys.executable, "-m", "compatpatch", "run", "--"]
    assert run(sandbox, *nested, sys.executable, "-c", IS_ON + "; print(RAN)").stdout.split() == ["True", "1"]


def test_the_existing_sitecustomize_keeps_its_name(sandbox):
    sandbox.write("sitecustomize.py", "MINE = 1")
    assert run(sandbox, sys.executable, "-c", "import sitecustomize; print(sitecustomize.MINE)").stdout == "1\n"


def test_a_command_that_cannot_run_exits_as_in_a_shell(sandbox):
    sandbox.write("train.py")
    assert run(sandbox, "no-such-command").returncode == 127
    result = run(sandbox, "./train.py")
    assert result.returncode == 126 and "python ./train.py" in result.stderr


@pytest.mark.parametrize(
    ("command", "meant"),
    [
        (["A=1", "python", "a b.py"], "env A=1 python 'a b.py'"),
        (["python train.py"], "python train.py"),
        (["-m", "train"], "python -m train"),
    ],
)
def test_a_command_in_a_shells_or_pythons_words_gets_the_right_spelling(sandbox, command, meant):
    assert run(sandbox, *command).stderr.endswith(f"Did you mean: compatpatch run -- {meant}\n")


@pytest.mark.parametrize("flags", ["-I", "-uE", "-W ignore -S", "-Xutf8 -E", "-u", "-WIGNORE", "-X IES", "-s"])
def test_it_warns_exactly_when_pythons_flags_keep_the_patches_out(sandbox, flags):
    result = run(sandbox, sys.executable, *flags.split(), "-c", IS_ON, "-I")
    assert result.returncode == 0 and (result.stdout == "False\n") == ("gets no patches" in result.stderr)


def test_such_a_flag_is_seen_in_a_scripts_first_line_and_is_an_error_in_strict_mode(sandbox):
    sandbox.write("train", f"#!{sys.executable} -E\nprint('ran')").chmod(0o755)
    result = run(sandbox, "./train", COMPATPATCH_STRICT="1")
    assert (result.returncode, result.stdout) == (2, "") and "with -E" in result.stderr


@pytest.mark.parametrize(("strict", "output"), [("", "ran\n"), (" True ", "")])
def test_a_python_that_has_torch_and_lacks_compatpatch_says_so(sandbox, strict, output):
    sandbox.write("other/torch/__init__.py")
    sandbox.write("other/compatpatch/__init__.py", "raise ImportError('not here')")
    script = f'PYTHONPATH="${{PYTHONPATH%%:*}}:other" exec "{sys.executable}" -c "print(\'ran\')"'
    result = run(sandbox, "sh", "-c", script, COMPATPATCH_STRICT=strict)
    assert (result.stdout, bool(result.returncode)) == (
        output,
        not output,
    ) and "cannot get the patches" in result.stderr
