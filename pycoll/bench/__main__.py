import sys

from pycoll.bench.cli import main

sys.exit(main())
