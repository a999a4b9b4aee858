"""A whole installation on this machine, with a database server of its own that may be killed."""

import os
import shutil
import signal
import subprocess
import tempfile
from pathlib import Path

import httpx

from tests.support.processes import Process, Redis, free_port, is_listening, missing
from tests.support.site import SAYSO

PASSWORD = "a sample password"


class Postgres:
    def __init__(self):
        on_path = shutil.which("initdb")
        found = [Path(on_path)] if on_path else sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"))
        self.programs = found[-1].resolve().parent if found else missing("PostgreSQL is not installed")
        self.folder, self.port = Path(tempfile.mkdtemp(prefix="sayso-postgres-")), free_port()
        self.url = f"postgres://postgres@127.0.0.1:{self.port}/postgres"
        self.user = "postgres" if os.getuid() == 0 else None  # It refuses to run as root.
        if self.user:
            shutil.chown(self.folder, self.user)
        self._run("initdb", "-U", "postgres", "-A", "trust", "-E", "UTF8", "--no-sync")
        self.start()

    def _run(self, program, *arguments):
        command = [self.programs / program, "-D", self.folder / "data", *arguments]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL, user=self.user, cwd=self.folder)

    def start(self):
        options = f"-h 127.0.0.1 -p {self.port} -k {self.folder} -c max_connections=200"
        self._run("pg_ctl", "start", "-w", "-t", "300", "-l", self.folder / "log", "-o", options)

    def kill(self):
        """With no checkpoint, so that the next start recovers as from a crash."""
        self._run("pg_ctl", "stop", "-m", "immediate")


class Deployment:
    """With `workers`, scaled mode; without, embedded. Use it as a context manager."""

    def __init__(self, folder, *, workers=0, webs=1, agents=None, model_url="", home=None, **env):
        self.folder, self.home = Path(folder), Path(home or Path(folder) / "home")
        self.ports = [free_port() for _ in range(webs)]
        self.urls = [f"http://127.0.0.1:{port}" for port in self.ports]
        self.webs, self.workers, self.started = [None] * webs, [None] * workers, []
        self.postgres = self.redis = None
        self.backup = None  # Restored before the start.
        self.program = SAYSO
        ours = ("DJANGO_", "SAYSO_", "OPENAI_", "DATABASE_URL", "REDIS_URL")
        self.env = {name: value for name, value in os.environ.items() if not name.startswith(ours)}
        self.env |= {"SAYSO_HOME": str(self.home), "SAYSO_PASSWORD": PASSWORD, "SAYSO_MODEL": "scripted"}
        self.env |= {"OPENAI_BASE_URL": model_url, **env}
        self.folder.mkdir(parents=True, exist_ok=True)
        if agents:
            (self.folder / "agents.py").write_text(agents)
            self.env["SAYSO_AGENTS"] = str(self.folder / "agents.py")

    def __enter__(self):
        try:
            if self.workers:
                self.postgres = Postgres()
                self.env |= {
                    "DATABASE_URL": self.postgres.url,
                    "REDIS_URL": f"redis://127.0.0.1:{free_port()}",
                }
                self.redis = Redis(self.env["REDIS_URL"], self.folder)
            if self.backup:
                self.run("restore", self.backup)
            self.run("adduser", "owner", "--role", "admin")
            self.token = self.run("token", "--user", "owner").strip()
            for number in range(len(self.webs)):
                self.start_web(number)
            for number in range(len(self.workers)):
                self.start_worker(number)
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *error):
        for process in self.started:
            process.stop(signal.SIGKILL)
        if self.redis:
            self.redis.kill()
        if self.postgres:
            self.postgres.kill()
            shutil.rmtree(self.postgres.folder)

    def run(self, *arguments):
        done = subprocess.run(
            [*self.program, *map(str, arguments)], env=self.env, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stderr
        return done.stdout

    def spawn(self, *arguments):
        log = self.folder / f"{arguments[0]}-{len(self.started)}.log"
        self.started.append(Process([*self.program, *arguments], log, env=self.env, cwd=self.folder))
        return self.started[-1]

    def start_web(self, number=0):
        web = self.webs[number] = self.spawn("serve", "--port", self.ports[number])
        web.wait_until(lambda: is_listening(self.ports[number]) and "Sayso is at" in web.output)

    def start_worker(self, number):
        worker = self.workers[number] = self.spawn("worker")
        worker.wait_until(lambda: "Worker ready" in worker.output)

    def api(self, number=0, **options):
        headers = {"Authorization": f"Bearer {self.token}"}
        return httpx.Client(
            base_url=f"{self.urls[number]}/api/v1",
            headers=headers,
            verify=False,
            **{"timeout": 120} | options,
        )

    def signed_in(self):
        browser = httpx.Client(base_url=self.urls[0], timeout=120, verify=False)
        form = {"username": "owner", "password": PASSWORD}
        reply = browser.post(
            "/login/", data=form | {"csrfmiddlewaretoken": browser.get("/login/").cookies["csrftoken"]}
        )
        assert reply.status_code == 302
        return browser
