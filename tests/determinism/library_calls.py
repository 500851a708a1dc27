"""Calls that workflow code makes into popular libraries. `libraries.py` runs them.

Each entry is what a workflow's module would have at its top, then one expression a line. They are
text, so that a process loads only the library that it is trying.
"""

from typing import NamedTuple


class Call(NamedTuple):
    #: The package that the user imports, which a refusal must name.
    library: str
    setup: str
    expression: str


PRELUDE = """
import datetime, decimal, io, pathlib
AT = datetime.datetime(2024, 3, 29, 9, 30, tzinfo=datetime.UTC)
DAY, PRICE = AT.date(), decimal.Decimal("1234.50")
"""
_ORDERS = """
ORDERS = {"id": [1, 2, 3], "user": ["a", "b", "a"], "cents": [100, 250, 75]}
USERS = {"user": ["a", "b"], "tier": ["gold", "basic"]}
"""

#: The result of each depends on its arguments alone.
_PURE = {
    # Money
    "import moneyed, moneyed.l10n": """
        moneyed.Money(PRICE, "EUR") * 3 - moneyed.Money(1, "EUR")
        moneyed.l10n.format_money(moneyed.Money(PRICE, "EUR"), locale="de_DE")
        moneyed.get_currency("JPY").get_name("en")
    """,
    "import prices": """
        prices.flat_tax(prices.Money(PRICE, "USD"), decimal.Decimal("0.2")).quantize()
    """,
    "import schwifty": """
        schwifty.IBAN("DE89 3704 0044 0532 0130 00").bic
        schwifty.BIC("COBADEFFXXX").country_code
    """,
    "import stdnum.eu.vat, stdnum.iban, stdnum.isbn, stdnum.luhn": """
        stdnum.iban.validate("BE31435411161155")
        stdnum.eu.vat.is_valid("NL004495445B01")
        stdnum.isbn.format("9780471117094")
        stdnum.luhn.is_valid("4242424242424242")
    """,
    "import num2words": """
        num2words.num2words(PRICE, to="currency", lang="fr")
    """,
    # Dates
    "import dateutil.parser, dateutil.relativedelta, dateutil.rrule, dateutil.tz": """
        dateutil.parser.parse("2024-03-29T09:30:00+01:00")
        dateutil.parser.parse("29 March 2024 09:30", default=AT)
        dateutil.parser.isoparse("2024-03-29T09:30:00+01:00")
        AT + dateutil.relativedelta.relativedelta(months=1, day=31)
        list(dateutil.rrule.rrule(dateutil.rrule.MONTHLY, dtstart=AT, count=3))
        AT.astimezone(dateutil.tz.gettz("America/New_York")).isoformat()
    """,
    "import zoneinfo": """
        AT.astimezone(zoneinfo.ZoneInfo("Asia/Tokyo")).isoformat()
    """,
    "import pytz": """
        pytz.timezone("Europe/Paris").localize(AT.replace(tzinfo=None)).isoformat()
        pytz.country_timezones["nz"]
    """,
    "import arrow": """
        arrow.get("2024-03-29T09:30:00Z").shift(weeks=2).to("Asia/Kolkata")
        arrow.get(AT).humanize(arrow.get(AT).shift(days=3), locale="fr")
    """,
    "import pendulum": """
        pendulum.instance(AT).in_timezone("Europe/Paris").add(months=1).end_of("month").isoformat()
        pendulum.parse("2024-03-29T09:30:00Z").format("dddd D MMMM", locale="de")
        pendulum.duration(days=9).in_words(locale="es")
    """,
    "import holidays": """
        DAY in holidays.country_holidays("DE", subdiv="BY")
        holidays.country_holidays("FR", language="fr").get("2024-07-14")
        holidays.financial_holidays("NYSE").get_nth_working_day(DAY, 2)
    """,
    "import croniter": """
        croniter.croniter("0 9 * * MON", AT).get_next(datetime.datetime)
    """,
    "import isodate": """
        AT + isodate.parse_duration("P1M2DT3H")
    """,
    "import calendar": """
        calendar.monthrange(2024, 2), calendar.month_name[3]
        datetime.datetime.strptime("29 Mar 2024", "%d %b %Y")
    """,
    # Locales
    "import babel.dates, babel.lists, babel.numbers, babel.units": """
        babel.numbers.format_currency(PRICE, "EUR", locale="de_DE")
        babel.numbers.parse_decimal("1.234,5", locale="de")
        babel.numbers.get_currency_precision("KWD")
        babel.numbers.get_territory_currencies("CH", DAY)
        babel.dates.format_datetime(AT, "full", tzinfo=datetime.UTC, locale="ja")
        babel.dates.format_timedelta(datetime.timedelta(days=3), locale="pl")
        babel.lists.format_list(["a", "b", "c"], locale="es")
        babel.units.format_unit(12, "length-meter", locale="fr")
        babel.Locale.parse("zh_TW").get_display_name("en")
    """,
    "import pycountry": """
        pycountry.countries.get(alpha_2="DE").name
        pycountry.currencies.lookup("euro").numeric
    """,
    "import phonenumbers": """
        phonenumbers.is_valid_number(phonenumbers.parse("020 8366 1177", "GB"))
    """,
    "import humanize": """
        humanize.intcomma(1234567), humanize.naturalsize(10**7)
        humanize.precisedelta(datetime.timedelta(hours=26))
        humanize.naturaltime(AT, when=AT + datetime.timedelta(hours=2))
    """,
    "import slugify": """
        slugify.slugify("Zoë's Café 北京")
    """,
    "import pint\nUNITS = pint.UnitRegistry()": """
        UNITS("3 lb").to("kg").magnitude
        pint.UnitRegistry()("2 mile").to("km").magnitude
    """,
    # Validation
    """import pydantic
class Order(pydantic.BaseModel):
    total: decimal.Decimal = pydantic.Field(gt=0)
    sku: str = pydantic.Field("a1", pattern="^[a-z][0-9]$")
""": """
        Order.model_validate_json('{"total": "1.5"}').model_dump()
        Order.model_json_schema()
        pydantic.TypeAdapter(list[datetime.date]).validate_python(["2024-03-29"])
        pydantic.TypeAdapter(pydantic.EmailStr).validate_python("ann@example.com")
        pydantic.create_model("Line", qty=(int, 1))()
    """,
    "import attrs, cattrs\nLine = attrs.make_class('Line', {'qty': attrs.field(type=int)})": """
        cattrs.structure([{"qty": "2"}], list[Line])
    """,
    "import msgspec": """
        msgspec.json.decode(b'{"a": "2024-03-29"}', type=dict[str, datetime.date])
    """,
    "import jsonschema": """
        jsonschema.validate({"qty": 2}, {"properties": {"qty": {"minimum": 1}}})
        jsonschema.Draft7Validator({"type": "string"}).is_valid(3)
    """,
    "import marshmallow": """
        marshmallow.Schema.from_dict({"to": marshmallow.fields.Email()})().load({"to": "a@b.org"})
    """,
    "import email_validator": """
        email_validator.validate_email("Ann@Bücher.de", check_deliverability=False).normalized
    """,
    "import validators": """
        validators.url("https://example.com/a"), validators.iban("DE89370400440532013000")
        validators.domain("example.com", consider_tld=True)
    """,
    # Templates and formats
    "import jinja2": """
        jinja2.Template("{{ n | round(1) }} for {{ who | title }}").render(n=1.25, who="ann")
        jinja2.Environment(loader=jinja2.DictLoader({"a": "{{ 2 }}"})).get_template("a").render()
    """,
    "import mako.template": """
        mako.template.Template("Dear ${who}").render(who="Ann")
    """,
    "import markdown": """
        markdown.markdown("# Paid", extensions=["tables", "toc"])
    """,
    "import markdown_it": """
        markdown_it.MarkdownIt().render("**paid** &euro;")
    """,
    "import pygments.lexers": """
        list(pygments.lexers.get_lexer_by_name("json").get_tokens("[1]"))
    """,
    "import tabulate": """
        tabulate.tabulate([["pen", PRICE]], headers=["item", "price"])
    """,
    "import yaml": """
        yaml.safe_dump(yaml.safe_load("due: 2024-03-29"))
    """,
    "import mimetypes": """
        mimetypes.guess_type("invoice.pdf")
        mimetypes.guess_extension("image/png")
    """,
    "import gzip\nPACKED = gzip.compress(b'paid', mtime=0)": """
        gzip.open(io.BytesIO(PACKED)).read()
        gzip.compress(b"paid", mtime=0)
    """,
    "import tarfile": """
        tarfile.open(fileobj=io.BytesIO(bytes(10240))).getnames()
    """,
    "import csv, email, hashlib, ipaddress, re, tomllib, urllib.parse, xml.etree.ElementTree": """
        list(csv.DictReader(io.StringIO("id,qty\\n1,2")))
        email.message_from_string("Subject: paid")["subject"]
        hashlib.sha256("bücher.de".encode("idna")).hexdigest()
        ipaddress.ip_address("192.0.2.1").is_private
        re.fullmatch(r"\\N{EURO SIGN}[0-9]+", "€12").group()
        tomllib.loads("limit = 5")
        urllib.parse.urlencode({"q": "a b"})
        xml.etree.ElementTree.fromstring("<paid cents='5'/>").attrib
    """,
    # Data frames
    "import numpy": """
        numpy.percentile([1, 5, 9], 75), numpy.linalg.solve([[2.0]], [4.0])
        numpy.busday_offset("2024-03-29", 2)
        numpy.random.default_rng(7).integers(100, size=3)
    """,
    f"import pandas{_ORDERS}orders, users = map(pandas.DataFrame, (ORDERS, USERS))": """
        orders.merge(users, on="user").to_dict()
        orders.merge(users, how="cross").shape
        orders.merge(orders, on="user").to_dict()
        orders.groupby("user").cents.sum().to_dict()
        orders.pivot_table("cents", "user", aggfunc="mean").to_dict()
        orders.query("cents > 80").to_csv()
        orders.describe().to_string()
        pandas.read_csv(io.StringIO("id,qty\\n1,2")).to_json()
        pandas.read_parquet(io.BytesIO(orders.to_parquet())).to_dict()
        pandas.to_datetime(["2024-03-29 09:30"]).tz_localize("Europe/Paris")
        pandas.bdate_range(DAY, periods=3)
    """,
    f"import pyarrow, pyarrow.parquet{_ORDERS}sink = io.BytesIO()": """
        pyarrow.table(ORDERS).sort_by("cents").to_pylist()
        pyarrow.parquet.write_table(pyarrow.table(ORDERS), sink), pyarrow.parquet.read_table(sink)
    """,
    f"import polars{_ORDERS}orders = polars.DataFrame(ORDERS)": """
        orders.join(polars.DataFrame(USERS), on="user").sort("id").rows()
        orders.group_by("user", maintain_order=True).agg(polars.col("cents").sum()).rows()
        polars.read_parquet(io.BytesIO(orders.write_parquet(out := io.BytesIO()) or out.getvalue()))
    """,
    # Logging and metrics
    "import logging": """
        logging.getLogger("shop").warning("paid %s", PRICE)
    """,
    "import structlog": """
        structlog.get_logger().bind(order=1).info("paid")
    """,
    "import loguru": """
        loguru.logger.bind(order=1).info("paid {}", PRICE)
    """,
    """import prometheus_client
PAID = prometheus_client.Counter("paid", "Orders paid", ["tier"], registry=None)
SIZE = prometheus_client.Histogram("size", "Order sizes", ["tier"], registry=None)
""": """
        PAID.labels("gold").inc()
        SIZE.labels(tier="gold").observe(3, {"order": "1"})
    """,
    """import opentelemetry.sdk.metrics, opentelemetry.sdk.trace
METER = opentelemetry.sdk.metrics.MeterProvider().get_meter("shop")
TRACER = opentelemetry.sdk.trace.TracerProvider().get_tracer("shop")
""": """
        METER.create_counter("paid").add(1, {"tier": "gold"})
        TRACER.start_span("pay").end()
    """,
    """import socket, statsd
LISTENER = socket.socket(type=socket.SOCK_DGRAM)
LISTENER.bind(("127.0.0.1", 0))
STATS = statsd.StatsClient(*LISTENER.getsockname())
""": """
        STATS.incr("paid")
    """,
}

#: Each reads a clock, randomness, or the user's files or settings. `FILE` is the user's.
_IMPURE = {
    "import arrow": "arrow.utcnow().year",
    "import pendulum": "pendulum.now('UTC').year",
    "import humanize": "humanize.naturaltime(AT)",
    "import dateutil.parser": "dateutil.parser.parse('09:30').year",
    "import babel.dates": "babel.dates.format_date(locale='en')",
    "import croniter": "croniter.croniter('0 9 * * *').get_next()",
    "import email.utils": "email.utils.make_msgid(domain='example.com')",
    "import gzip": "gzip.compress(b'paid', mtime=None)\ngzip.open(FILE).close()",
    "import mimetypes": "mimetypes.read_mime_types(FILE)\nmimetypes.MimeTypes([FILE])",
    "import configparser": "configparser.ConfigParser().read(FILE.with_name('none.ini'))",
    "import jinja2\nPAGES = jinja2.Environment(loader=jinja2.FileSystemLoader(FILE.parent))": """
        PAGES.get_template(FILE.name).render()
        PAGES.from_string("{{ [1, 2] | random }}").render()
    """,
    "import numpy": "numpy.loadtxt(FILE)\nnumpy.random.default_rng().random()",
    "import pandas": "pandas.read_csv(FILE)\npandas.DataFrame().to_csv(FILE.with_name('out'))",
    "import yaml\nOPENED = FILE.open()": "yaml.safe_load(OPENED)",
    """import pydantic_settings
class Settings(pydantic_settings.BaseSettings):
    region: str = "eu"
""": "Settings()",
    "import decouple": "decouple.config('REGION', default='eu')",
    "import dotenv": "dotenv.dotenv_values(FILE)",
}


def _calls(table):
    return [
        Call(setup.split()[1].rstrip(",").partition(".")[0], setup, line.strip())
        for setup, lines in table.items()
        for line in lines.strip().splitlines()
    ]


PURE, IMPURE = _calls(_PURE), _calls(_IMPURE)
