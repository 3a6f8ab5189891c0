"""`rifl-server run`, with a clock that is as many seconds ahead as the file in the first argument says."""

import sys
import threading
import time
from pathlib import Path

import time_machine

from rifl_server.cli import app


def follow(file, clock):
    ahead = 0
    while True:
        if (wanted := int(file.read_text())) != ahead:
            clock.shift(wanted - ahead)
            ahead = wanted
        time.sleep(0.1)


if __name__ == "__main__":
    with time_machine.travel(time.time()) as traveller:
        time.time()  # the clock runs from its first reading
        threading.Thread(target=follow, args=(Path(sys.argv[1]), traveller), daemon=True).start()
        app(["run"])
