"""``script``, the warning that leads to it, and exit codes that skip."""

import re
import sys

import pytest

from airflow_keras_remote.errors import CouldNotStartError, UserCodeError
from airflow_keras_remote.spec.validation import may_hide_a_failure

FAIL = "python3 -c 'raise SystemExit(3)'"


def run(jobs, script, **options):
    return jobs.run(None, script=script, **options)


@pytest.mark.parametrize(
    ("script", "number", "line"),
    [
        (f"{FAIL}\necho uploaded", 1, FAIL),
        (["echo a", f"{FAIL} | tee /dev/null", "echo uploaded"], 2, f"{FAIL} | tee /dev/null"),
        (f"\r\n  step() {{\r\n    {FAIL}\r\n  }}\r\n  step\r\n  echo uploaded\r\n", 2, FAIL),
        (["set +e -u", "false", "trap 'echo bye' EXIT", "exit 3"], 4, "exit 3"),
        (["true", "python3 \\", "  -c 'exit(3)'"], 2, "python3 -c 'exit(3)'"),
        (["false || true", f"x=$({FAIL})", "echo uploaded"], 2, f"x=$({FAIL})"),
        (["true", "source <(echo; echo; echo '(exit 3)')"], 2, "source <(echo; echo; echo '(exit 3)')"),
    ],
)
def test_a_script_fails_at_its_first_failure_and_names_the_line(local, script, number, line):
    with pytest.raises(
        UserCodeError, match=re.escape(f"Line {number} of the script exited with code 3: {line}\n")
    ) as failure:
        run(local, script)
    assert failure.value.exit_code == 3
    assert "[host 0] uploaded" not in local.log


def test_lines_share_one_shell_and_text_stays_text(jobs):
    script = """
        export WORD='$(x) é'
        cat <<END
        $WORD $#
        END
        if false; then exit 1; fi
    """
    run(jobs, script)
    assert "[host 0] $(x) é 0" in jobs.log


def test_an_image_with_no_bash_says_so(local):
    with pytest.raises(CouldNotStartError, match="no bash, which script= needs"):
        run(local, "true", env={"PATH": "/nowhere"})


def test_a_command_keeps_its_meaning_and_warns_once(local):
    local.run(f"{FAIL} | tee /dev/null\necho uploaded")
    assert "[host 0] uploaded" in local.log
    assert local.text.count("use script=") == 1


@pytest.mark.parametrize(
    ("command", "warns"),
    [
        ("a\nb", True),
        ("a; b", True),
        ("set -e; a | tee log", True),
        ("a && b || c\n", False),
        ("a \\\n  --flag &&\n b", False),
        ("python -c 'a; b | c' # d; e", False),
        ("set -eu\na\nb", False),
        (["a", ";", "b"], False),
    ],
)
def test_which_commands_get_the_warning(command, warns):
    assert may_hide_a_failure(command) == warns


@pytest.mark.parametrize("work", ["exit 99", lambda: sys.exit(99)], ids=["command", "function"])
def test_an_exit_code_skips_only_where_it_was_named(local, work):
    follower = local.submit(work, skip_on_exit_code=[98, 99])
    assert (local.finish(follower), follower.skipped) == (None, True)
    with pytest.raises(UserCodeError) as failure:
        local.run(work, task_id="other", skip_on_exit_code=98)
    assert failure.value.exit_code == 99


def test_a_function_that_ends_with_sys_exit_zero_has_succeeded(local):
    follower = local.submit(lambda: sys.exit(0))
    assert (local.finish(follower), follower.skipped) == (None, False)
