"""What the soak does to a deployment. Each fault heals itself before it returns."""

import errno
import shutil
import signal
import sqlite3
import subprocess
import time
from contextlib import closing, contextmanager, suppress

from agentsite.home import DATABASE_FILE

LEASE_SECONDS = 4


def kill_web(deployment, chance):
    number = chance.randrange(len(deployment.webs))
    deployment.webs[number].stop()
    deployment.start_web(number)


def kill_worker(deployment, chance):
    number = chance.randrange(len(deployment.workers))
    deployment.workers[number].stop()
    deployment.start_worker(number)


def stop_gently(deployment, chance):
    assert (deployment.workers or deployment.webs)[0].stop(signal.SIGTERM) == 0
    (deployment.start_worker if deployment.workers else deployment.start_web)(0)


def freeze_past_lease(deployment, chance):
    frozen = chance.choice(deployment.workers or deployment.webs)
    frozen.popen.send_signal(signal.SIGSTOP)
    time.sleep(LEASE_SECONDS * 2)
    frozen.popen.send_signal(signal.SIGCONT)


def empty_redis(deployment, chance):
    deployment.redis.kill()
    time.sleep(chance.uniform(0, 3))
    deployment.redis.start()


def crash_postgres(deployment, chance):
    deployment.postgres.kill()
    time.sleep(chance.uniform(0, 3))
    deployment.postgres.start()


def fill_disk(deployment, chance):
    """Only for a home on `small_disk`."""
    # Otherwise the log could go on overwriting its own old pages.
    with closing(sqlite3.connect(deployment.home / DATABASE_FILE, timeout=30)) as database:
        database.execute("PRAGMA wal_checkpoint(TRUNCATE)")
    ballast = deployment.home / "ballast"
    try:
        with ballast.open("wb", buffering=0) as file:
            for _ in range(shutil.disk_usage(deployment.home).total // 2**20 + 1):
                file.write(bytes(2**20))
    except OSError as error:
        assert error.errno == errno.ENOSPC
    time.sleep(chance.uniform(4, 8))
    ballast.unlink()


@contextmanager
def small_disk(folder, mib):
    """Whether `folder` could be made a file system of its own, which takes root."""
    folder.mkdir()
    is_mounted = False
    with suppress(OSError):
        command = ["mount", "-t", "tmpfs", "-o", f"size={mib}m", "tmpfs", folder]
        is_mounted = subprocess.run(command, capture_output=True).returncode == 0
    try:
        yield is_mounted
    finally:
        if is_mounted:
            subprocess.run(["umount", folder], check=True)
