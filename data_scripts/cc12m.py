"""Fetch the shards of CC12M (Changpinyo et al. 2021), or scrape the list given with --from."""

import sys

from cogbottle.cli.commands import main

if __name__ == "__main__":
    sys.exit(main(["data", "get", "cc12m", *sys.argv[1:]]))
