"""Four gunicorn workers and one `ulara serve`: are all clicks learned, and how soon is a mute?"""

import statistics
import sys
import tempfile

from tests.web.processes import share_one_server

_SEARCHES, _MUTES = 2000, 15
_MOST_SECONDS = 1.0


def main() -> int:
    """Print a row for each way to start the workers. Return 1 if either misses its target."""
    print("| gunicorn | Clicks learned | At another worker | Mute or release: median | Worst |")
    print("| --- | --- | --- | --- | --- |")
    is_met = True
    for options in ([], ["--preload"]):
        with tempfile.TemporaryDirectory() as folder:
            shared = share_one_server(folder, _SEARCHES, _MUTES, "--log-level=warning", *options)
        median, worst = statistics.median(shared.seconds_to_act), max(shared.seconds_to_act)
        print(
            f"| {' '.join(['-w 4', *options])} | {shared.clicks:,.0f} of {_SEARCHES:,} "
            f"| {shared.crossed:,} | {median:.2f} s | {worst:.2f} s |"
        )
        is_met &= shared.requests == shared.clicks == _SEARCHES and worst < _MOST_SECONDS
    return 0 if is_met else 1


if __name__ == "__main__":
    sys.exit(main())
