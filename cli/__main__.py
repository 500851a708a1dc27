"""`python -m yieldwork.cli`."""

import sys

from . import main

sys.exit(main())
