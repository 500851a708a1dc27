import socket

import pytest

from tests.cli.console import ORDER

SECRET = "sk-51Hsecret"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("frobnicate", "No such command"),
        ("check", "Missing argument"),
        ("check shop --\x1b[2J", "--\\x1b[2J"),
        ("check shopp", "did you mean shop?"),
        ("check .shop", "is not a module"),
        ("check nowhere/shop.py", "there is no file nowhere/shop.py"),
        ("check broken", "broken.py:2: ModuleNotFoundError: No module named 'absent'"),
        ("check unparsed", "unparsed.py:1: SyntaxError"),
        ("check exits", "exits.py:1: SystemExit"),
        ("check typing.py", "another module is already named typing"),
        ("check json", "there is no @workflow in json"),
        ("check shop --codec shop:approval", "--codec needs a Codec"),
        ("run shop", "expected module:name"),
        ("run shop:chekout", "did you mean checkout?"),
        ("run shop:reserve", "reserve is not a workflow"),
        ("run shop:echo 7", "argument text"),
        ("run shop:echo 7 --id \udcff", "not UTF-8 text"),
        ("trace x --options odd:limits", "limits in --options must be a Limits"),
        ("worker shop --ready eighty", "--ready takes PORT or HOST:PORT"),
        ("worker shop --profile absent", "Profile 'absent' not found"),
        ("trace nobody", "there is no run nobody in namespace default"),
    ],
)
async def test_a_misuse_gets_one_line_and_status_2(cli, arguments, message):
    cli.write("broken.py", "\nimport absent")
    cli.write("unparsed.py", "def")
    cli.write("exits.py", "raise SystemExit(0)")
    cli.write("odd.py", "limits = {'limits': 3}")
    if "typing" in arguments:
        cli.write("typing.py", "")
    assert message in (await cli(*arguments.split())).complaint(2)


@pytest.mark.parametrize("option", ["--metrics", "--dev --ui-port 0 --port"])
async def test_a_port_in_use_is_named(cli, option):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        done = await cli("worker", "shop", *option.split(), str(taken.getsockname()[1]))
    assert "Address already in use" in done.complaint(2)


@pytest.mark.parametrize("command", [["run", "shop:checkout", ORDER], ["worker", "shop"]])
async def test_an_unreachable_server_gets_one_line_and_no_secret(cli, dead_address, command):
    done = await cli(*command, TEMPORAL_ADDRESS=dead_address, TEMPORAL_API_KEY=SECRET)
    assert done.complaint(3) == (
        f"yieldwork: cannot reach a Temporal server at {dead_address} (connection refused)"
    )


async def test_a_server_that_never_answers_is_given_up(cli):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        done = await cli("trace", "x", "--address", f"127.0.0.1:{silent.getsockname()[1]}")
    assert "cannot reach" in done.complaint(3)


async def test_a_password_in_the_address_is_not_printed(cli, dead_address):
    done = await cli("trace", "x", "--address", f"me:{SECRET}@{dead_address}")
    assert SECRET not in done.complaint(3)


async def test_a_malformed_settings_file_is_not_quoted(cli):
    cli.settings.write_text(f"[profile.default]\napi_key = {SECRET}\n")
    complaint = (await cli("trace", "x")).complaint(2)
    assert "line 2" in complaint and SECRET not in complaint


async def test_a_profile_gives_the_address_and_the_namespace(cli):
    address = cli.environment["TEMPORAL_ADDRESS"]
    cli.settings.write_text(f'[profile.live]\naddress = "{address}"\nnamespace = "absent"\n')
    done = await cli("run", "shop:echo", '""', "--profile", "live", TEMPORAL_ADDRESS=None)
    assert f"{address} says: Namespace absent is not found" in done.complaint(3)


async def test_an_embedded_server_that_cannot_start_gets_one_line(cli):
    cli.write("bin/temporal", "not a program")
    (cli.folder / "bin/temporal").chmod(0o755)
    path = f"{cli.folder / 'bin'}:{cli.environment['PATH']}"
    done = await cli("run", "shop:echo", '""', TEMPORAL_ADDRESS=None, PATH=path)
    assert "cannot start the embedded server" in done.complaint(3)
