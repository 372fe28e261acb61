"""Four gunicorn workers and one `ulara serve`: are all clicks learned, and how soon is a mute?"""

import statistics
import sys
import tempfile
import time

from benchmarks.processes import cpu_seconds_of
from tests.web.processes import running, share_one_server
from ulara import Aggregator

_SEARCHES, _MUTES, _CALLS = 2000, 15, 20_000
_MOST_SECONDS = 1.0


def costs() -> None:
    """Print the CPU time of a call, over all threads of its own process and of the server."""
    lists = {f"r{r}": [f"doc-{(7 * r + n) % 20}" for n in range(10)] for r in range(3)}
    print("| 3 × 10 ids | In process | In the server |\n| --- | --- | --- |")
    with tempfile.TemporaryDirectory() as folder, running("serve", folder=folder) as server:
        for name, options in (("embedded", {}), ("client", {"server": str(server.base_url)})):
            with Aggregator(**options) as aggregator:
                for learn in (True, False):
                    own, theirs = time.process_time(), cpu_seconds_of(server.pid)
                    for _ in range(_CALLS):
                        aggregator.fuse(lists, learn=learn)
                    while aggregator.counts().get("pending"):
                        time.sleep(0.01)
                    own, theirs = time.process_time() - own, cpu_seconds_of(server.pid) - theirs
                    print(
                        f"| `fuse(learn={learn})`, {name} | {1e6 * own / _CALLS:.0f} µs "
                        f"| {1e6 * theirs / _CALLS:.0f} µs |"
                    )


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
    costs()
    sys.exit(main())
