import sys

from pycoll.launch.cli import main

sys.exit(main())
