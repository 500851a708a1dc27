from .failures import *  # noqa
