import sys

from puppeteer.cli.main import main

sys.exit(main())
