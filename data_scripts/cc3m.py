"""Fetch the shards of CC3M (Sharma et al. 2018), or scrape the list given with --from."""

import sys

from cogbottle.cli.commands import main

if __name__ == "__main__":
    sys.exit(main(["data", "get", "cc3m", *sys.argv[1:]]))
