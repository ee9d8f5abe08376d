"""`python -m finchlite` is the `finchlite` command."""

import sys

from finchlite.cli import main

if __name__ == "__main__":
    sys.exit(main())
