"""Workflows that must give the same outcome and untimed transcript under every driver."""


def cases():
    # Importing these fills CASES.
    from tests.corpus import (  # noqa: F401
        basics,
        context,
        defaults,
        incidents,
        inline,
        maps,
        messages,
        runs,
        sagas,
        storage,
        streams,
    )
    from tests.corpus.case import CASES

    return CASES
