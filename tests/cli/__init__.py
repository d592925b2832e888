import contextlib
import io
import json

from bayesmix.cli import main


def run(*words):
    """The exit status, standard output and standard error."""
    out, err = io.StringIO(), io.StringIO()
    with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
        try:
            status = main([str(word) for word in words])
        except SystemExit as exit_:
            status = exit_.code
    return status, out.getvalue(), err.getvalue()


def run_json(*words):
    """What a command that succeeds prints with --json."""
    status, out, err = run(*words, "--json")
    assert status == 0, err
    return json.loads(out)
