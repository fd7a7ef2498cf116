import sys

from phenoloom.cli.main import main

sys.exit(main())
