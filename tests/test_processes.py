import subprocess
import sys

import psutil

from puppeteer import processes
from tests.live_envs import wait_until

# It is told to stop, and does not.
STUBBORN = (
    "import time; from puppeteer import processes; processes.GRACE_SECONDS = 0.1; "
    "processes.watch_parent(lambda message: None); time.sleep(600)"
)


def has_ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_a_child_that_does_not_stop_still_ends_with_its_killed_parent():
    program = (
        "import sys; from puppeteer.processes import child_process\n"
        "with child_process([sys.executable, '-c', sys.argv[1]], 2) as child:\n"
        "    print(child.pid, flush=True); child.wait()"
    )
    with subprocess.Popen([sys.executable, "-c", program, STUBBORN], stdout=subprocess.PIPE) as parent:
        child = psutil.Process(int(parent.stdout.readline()))
        parent.kill()
    wait_until(lambda: has_ended(child))


def test_a_child_that_watches_nothing_is_killed_on_leaving(monkeypatch):
    monkeypatch.setattr(processes, "GRACE_SECONDS", 0.1)
    with processes.child_process([sys.executable, "-c", "import time; time.sleep(600)"], 2) as child:
        assert child.poll() is None
    assert child.returncode == -9
