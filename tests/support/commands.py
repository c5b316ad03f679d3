"""Running the command line in the test's own process."""

from typer.testing import CliRunner

from sparring.cli.app import app


def run(*arguments, typed=None):
    return CliRunner().invoke(app, list(map(str, arguments)), typed, catch_exceptions=False)


def assert_refused(result, *words):
    assert (result.exit_code, result.stdout) == (2, "")
    [message] = result.stderr.splitlines()
    assert all(word in message for word in words), message
