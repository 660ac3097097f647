import sys

from pycoll._cli.main import main

sys.exit(main())
