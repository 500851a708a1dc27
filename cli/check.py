"""`yieldwork check`: all that registration would refuse, without a server."""

from collections.abc import Sequence

from ..codecs import Codec
from ..codecs.crossings import check_signature
from ..dsl import UsageError
from ..dsl.activities import Method, activity_definition
from ..dsl.workflows import place_of
from ..interpreters import determinism
from ..interpreters.protocol.registration import register
from .catalogue import Catalogue
from .outcomes import Status
from .terminal import output, relative, say


def check(modules: Sequence[str], codec: Codec) -> Status:
    """Print each fault as `file:line: message`."""
    catalogue = Catalogue.of(modules)
    methods = [each.target for each in catalogue.mentions if isinstance(each.target, Method)]
    functions = [*catalogue.functions, *(each.fn for each in methods)]
    faults: list[str] = []
    for workflow in catalogue.workflows:
        findings = determinism.check(workflow, activities=functions)
        faults += map(str, findings)
        try:
            if not findings:
                register([workflow], codec)
        except UsageError as error:
            faults.append(f"{place_of(workflow)}: {error}")
    for target, function in zip([*catalogue.functions, *methods], functions, strict=True):
        try:
            check_signature(codec, activity_definition(target).signature)
        except UsageError as error:
            faults.append(f"{place_of(function)}: {error}")
    for fault in (distinct := dict.fromkeys(faults)):
        output(relative(fault))
    say(f"workflows: {len(catalogue.workflows)}, faults: {len(distinct)}")
    return Status.FAILED if faults else Status.OK
