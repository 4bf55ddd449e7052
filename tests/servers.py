"""The real `serve` command, on a free port of this machine."""

import os
import re
import signal
import subprocess
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import httpx
from support import command_line


@contextmanager
def serving(model, *flags, **environment):
    """Gives a client. The server must stop cleanly on Ctrl-C, having logged no failure."""
    command = command_line("serve", model, "--port=0", *flags)
    with tempfile.NamedTemporaryFile() as file:
        log = Path(file.name)
        server = subprocess.Popen(command, stderr=file, env=os.environ | environment)
        try:
            deadline = time.monotonic() + 120
            while not (address := re.search(r" at (http://127\.0\.0\.1:\d+)\n", log.read_text())):
                assert server.poll() is None and time.monotonic() < deadline, log.read_text()
                time.sleep(0.05)
            with httpx.Client(base_url=address[1], timeout=60, trust_env=False) as client:
                yield client
            server.send_signal(signal.SIGINT)
            assert server.wait(30) == 0 and log.read_text().endswith(address[0]), log.read_text()
        finally:
            server.kill()
            server.wait()


def metric(client, name):
    """Summed over its labels."""
    lines = client.get("/metrics").text.splitlines()
    return sum(float(line.split()[-1]) for line in lines if line.startswith(name))
