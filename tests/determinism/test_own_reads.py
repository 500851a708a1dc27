"""A library may read its own files and settings. The user's stay out of bounds, however reached."""

import sys

import pytest

from yieldwork.dsl import NonDeterminism
from yieldwork.interpreters.determinism import guarded, watched

LIBRARY = """
    import gettext, getpass, glob, importlib.metadata, os, pathlib, platform, time

    HERE = pathlib.Path(__file__).parent
    TABLE = str(HERE / "table.txt")
    MODE = "ROUNDING_MODE"

    def read(path):
        with open(path) as file:
            return file.read()

    def size(path):
        return os.stat(path).st_size

    def setting(name):
        return os.environ.get(name)

    def call(function, *args):
        return function(*args)

    def cpu_count():
        return os.cpu_count()

    def _parse():
        return time.time()

    class Table:
        def __init__(self):
            self.path = TABLE

        def size(self):
            return os.stat(self.path).st_size
"""


@pytest.fixture
def run(module, tmp_path):
    """Runs `expression` as a step, where `fx.work()` is an installed library's `body`."""

    def run(body="None", expression="fx.work()", app_folder=""):
        module(f"{LIBRARY}\n    def work():\n        return {body}", "fx", "site-packages/fx")
        for folder in (tmp_path / "site-packages" / "fx", tmp_path / app_folder):
            folder.mkdir(exist_ok=True)
            (folder / "table.txt").write_text("1.1")
        source = f"""
            import fx, importlib.metadata, os, pathlib, platform
            from yieldwork.dsl import Sleep
            MINE = str(pathlib.Path(__file__).with_name("table.txt"))
            environment = os.environ
            def step():
                return {expression}
        """
        app = module(source, "shop", app_folder)
        return guarded(app.step), app.step()

    return run


@pytest.mark.parametrize(
    "body",
    [
        "read(TABLE)",
        "(HERE / 'table.txt').resolve().read_bytes()",
        "os.path.exists(HERE / 'absent'), (HERE / 'absent').is_file()",
        "size(TABLE), os.stat(TABLE).st_size, Table().size()",
        "sorted(HERE.glob('*.txt')), glob.glob(f'{HERE}/*.txt'), os.listdir(HERE)",
        "list(os.walk(HERE))",
        "os.path.exists('/etc/fx.conf')",
        "os.environ.get('PRECISION'), os.getenv(MODE), setting('_'.join(['FX', 'DEBUG']))",
        "gettext.find('fx', HERE)",
        "len(importlib.metadata.entry_points(group='fx.plugins'))",
        "platform.system(), os.cpu_count()",
    ],
)
def test_a_library_reads_what_is_its_own(run, body):
    in_a_step, outside = run(body)
    assert in_a_step == outside


@pytest.mark.parametrize(
    "body",
    [
        "(HERE / 'table.txt').write_text('2')",
        "open(TABLE, 'r+')",
        "os.open(TABLE, os.O_WRONLY)",
        "os.remove(TABLE)",
        "read(f'{HERE}/../../table.txt')",
        "os.path.exists('table.txt')",
        "os.path.exists('/proc/uptime')",
        "os.path.exists('/etc/hostname')",
        "os.getenv('HOSTNAME')",
        "getpass.getuser()",
        "platform.node()",
        "dict(os.environ)",
        "os.environ.update(FX_DEBUG='1')",
        "_parse()",
    ],
)
def test_a_library_may_not_write_or_read_what_varies(run, body):
    with pytest.raises(NonDeterminism, match=r"shop\.py:7: .*called by fx\.work\(\).*unguarded"):
        run(body)


@pytest.mark.parametrize("app_folder", ["", "site-packages/shop"], ids=["checkout", "installed"])
@pytest.mark.parametrize(
    "expression",
    [
        "fx.read(MINE)",
        "fx.size(MINE)",
        "fx.size('/etc/fx.conf')",
        "fx.setting('REGION')",
        "fx.call(lambda: os.environ.get('REGION'))",
        "fx.call(lambda: open(fx.TABLE))",
        "fx.cpu_count()",
        "open(fx.TABLE)",
        "pathlib.Path(fx.TABLE).read_text()",
        "os.getenv('FX_DEBUG')",
        "environment.get('FX_DEBUG')",
        "os.environ.get('_'.join(['FX', 'DEBUG']))",
        "importlib.metadata.version('attrs')",
        "platform.system()",
    ],
)
def test_what_the_user_asks_for_is_refused(run, expression, app_folder):
    with pytest.raises(NonDeterminism, match=r"shop\.py:7: "):
        run(expression=expression, app_folder=app_folder)


def test_an_installed_app_is_not_a_library_when_a_library_calls_it(run, module):
    run()
    source = "import os, yieldwork.dsl\ndef region():\n    return os.environ.get('REGION')"
    app = module(source, "billing", "site-packages")
    with pytest.raises(NonDeterminism, match=r"billing\.py:3: os\.environ"):
        guarded(sys.modules["fx"].call, app.region)


def test_a_librarys_function_reads_its_own_file_as_a_codec_hook(run):
    run("read(TABLE)")
    assert watched(sys.modules["fx"].work, "the hook")() == "1.1"


def test_a_refusal_names_a_library_whose_function_is_private(run):
    with pytest.raises(NonDeterminism, match=r"time\.time\(\), called by fx, reads the clock"):
        run(expression="fx._parse()")
