"""Workflows that must give the same outcome and untimed transcript under every driver."""


def cases():
    from tests.corpus import basics, context, messages, runs, sagas  # noqa: F401 - they fill CASES
    from tests.corpus.case import CASES

    return CASES
