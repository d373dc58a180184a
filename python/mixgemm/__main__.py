import sys

from mixgemm.cli import main

sys.exit(main())
