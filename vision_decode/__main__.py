import sys

from vision_decode.cli.main import main

sys.exit(main())
