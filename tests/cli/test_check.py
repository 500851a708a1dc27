import pytest


@pytest.mark.parametrize("arguments", [["--help"], ["run", "--help"], ["check", "shop"]])
async def test_help_and_check_do_not_import_the_sdk(cli, arguments):
    done = await cli(*arguments, PYTHONPROFILEIMPORTTIME="1")
    assert done.status == 0
    assert "typer" in done.err and "temporalio" not in done.err


async def test_each_fault_is_a_file_and_a_line(cli):
    cli.edit("    yield Sleep(0)", "    yield Poll\n    Sleep(0)")
    cli.edit("return 12 // order.quantity", "return len(reserve(order))")
    cli.edit("def release(hold: str)", "def release(hold)")
    cli.edit("def gates(names: list[str])", "def gates(names)")
    done = await cli("check", "shop.py")
    found = dict(line.split(": ", 1) for line in done.out.splitlines())
    assert (done.status, len(found)) == (1, 4), done.out
    assert "does nothing until it is yielded" in found[cli.line_of("Sleep(0)")]
    assert "is an activity" in found[cli.line_of("len(reserve")]
    assert "needs a type annotation" in found[cli.line_of("def release")]
    assert "needs a type annotation" in found[cli.line_of("@workflow\ndef gates")]


async def test_a_file_in_a_package_is_imported_under_its_full_name(cli):
    cli.write("src/app/__init__.py", "")
    cli.write("src/app/orders.py", (cli.folder / "shop.py").read_text())
    cli.write("src/app/api.py", "from .orders import family")
    done = await cli("check", "src/app/api.py")
    assert (done.status, done.err) == (0, "workflows: 2, faults: 0\n")


@pytest.mark.parametrize("spelled", ["app", "app/"])
async def test_a_package_is_walked_less_its_tests_and_its_main(cli, spelled):
    cli.edit("    yield Sleep(0)", "    yield Poll\n    Sleep(0)")
    cli.write("app/__init__.py", "")
    cli.write("app/no_init/orders.py", (cli.folder / "shop.py").read_text())
    for name in "__main__", "tests/fakes", "test_orders", "migrations/0001_initial":
        cli.write(f"app/{name}.py", "raise SystemExit('imported')")
    done = await cli("check", spelled)
    place = "app/no_init/" + cli.line_of("Sleep(0)").replace("shop", "orders")
    assert (done.status, done.out.split(": ")[0]) == (1, place), done.err


async def test_a_module_of_a_package_that_does_not_import_is_named(cli):
    cli.write("app/__init__.py", "from shop import family")
    cli.write("app/broken.py", "import absent")
    assert "cannot import app.broken" in (await cli("check", "app")).complaint(2)
    assert (await cli("check", "app/__init__.py")).status == 0
