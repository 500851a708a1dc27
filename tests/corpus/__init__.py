"""Workflows that must give the same outcome and untimed transcript under every driver."""


def cases():
    # Importing these fills CASES.
    from tests.corpus import basics, context, defaults, maps, messages, runs, sagas, streams  # noqa: F401
    from tests.corpus import basics, context, defaults, messages, runs, sagas, storage, streams  # noqa: F401
    from tests.corpus import basics, context, defaults, incidents, messages, runs, sagas, streams  # noqa: F401
    from tests.corpus.case import CASES

    return CASES
