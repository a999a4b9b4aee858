"""What operators put around Sayso: TLS to the broker, a connection pooler, Compose and other platforms."""

import os
import re
import shutil
import subprocess
import sys

import pytest

from tests.support.deployment import Postgres
from tests.support.environments import UV
from tests.support.processes import ROOT, Process, free_port, is_listening, program
from tests.support.site import SAYSO

pytestmark = [pytest.mark.slow, pytest.mark.any_mode]

CONNECT = """
from asgiref.sync import async_to_sync
from channels.layers import get_channel_layer
from agentsite.celery import app
for connect in (app.connection().connect, lambda: async_to_sync(get_channel_layer().group_send)("any", {})):
    try:
        connect()
        print("connected")
    except Exception as error:
        print("refused" if "CERTIFICATE_VERIFY_FAILED" in str(error) else repr(error))
"""


def test_the_brokers_certificate_and_name_are_verified(tmp_path):
    port, key, certificate = free_port(), tmp_path / "key.pem", tmp_path / "certificate.pem"
    request = "req -x509 -newkey rsa:2048 -nodes -subj /CN=sample -addext subjectAltName=IP:127.0.0.1"
    subprocess.run([program("openssl"), *request.split(), "-keyout", key, "-out", certificate], check=True)
    options = f"--bind 127.0.0.1 --port 0 --tls-port {port} --tls-auth-clients no".split()
    files = ["--tls-cert-file", certificate, "--tls-key-file", key]
    redis = Process([program("redis-server"), *options, *files], tmp_path / "redis.log", cwd=tmp_path)

    def tried(url):
        env = os.environ | {"DATABASE_URL": "postgres://127.0.0.1/unused", "REDIS_URL": url}
        return subprocess.check_output([*SAYSO, "shell", "-v0", "-c", CONNECT], env=env, text=True).split(
            "\n"
        )[:2]

    try:
        redis.wait_until(lambda: is_listening(port))
        assert tried(f"rediss://127.0.0.1:{port}") == ["refused"] * 2
        assert tried(f"rediss://localhost:{port}?ssl_ca_certs={certificate}") == ["refused"] * 2
        assert tried(f"rediss://127.0.0.1:{port}?ssl_ca_certs={certificate}") == ["connected"] * 2
    finally:
        redis.stop()


@pytest.fixture
def pooled_url():
    """PgBouncer in transaction mode, which resets a connection after each transaction."""
    pgbouncer, postgres, port = program("pgbouncer", "/usr/sbin/pgbouncer"), Postgres(), free_port()
    (postgres.folder / "users").write_text('"postgres" ""\n')
    (postgres.folder / "pgbouncer.ini").write_text(
        f"[databases]\npostgres = host=127.0.0.1 port={postgres.port}\n"
        f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\n"
        "pool_mode = transaction\nserver_reset_query_always = 1\nauth_type = trust\nauth_file = users\n"
    )
    log = postgres.folder / "pgbouncer.log"
    process = Process([pgbouncer, "pgbouncer.ini"], log, cwd=postgres.folder, user=postgres.user)
    process.wait_until(lambda: is_listening(port))
    yield f"postgres://postgres@127.0.0.1:{port}/postgres"
    process.stop()
    postgres.kill()
    shutil.rmtree(postgres.folder)


def test_commands_migrate_in_turn_and_read_in_chunks_behind_pgbouncer(pooled_url, tmp_path):
    env = os.environ | {"DATABASE_URL": pooled_url, "REDIS_URL": f"redis://127.0.0.1:{free_port()}"}
    commands = [Process([*SAYSO, "token", "--agent", name], tmp_path / name, env=env) for name in "abc"]
    for command in commands:
        assert command.popen.wait(200) == 0, command.output
    script = "from runs.models import Token; print(len(list(Token.objects.iterator(1))))"
    assert subprocess.check_output([*SAYSO, "shell", "-v0", "-c", script], env=env, text=True) == "3\n"


def test_compose_passes_on_every_setting():
    read = set(re.findall(r'"(SAYSO_\w+)"', (ROOT / "agentsite" / "settings.py").read_text()))
    passed = set(re.findall(r"^ +(\w+):", (ROOT / "compose.yaml").read_text(), re.MULTILINE))
    assert read - passed == {"SAYSO_DEMO"}


@pytest.mark.parametrize(
    "platform",
    ["aarch64-apple-darwin", "x86_64-apple-darwin", "x86_64-pc-windows-msvc", "aarch64-manylinux_2_28"],
)
def test_every_dependency_has_a_wheel(platform):
    command = [*UV, "pip", "compile", "pyproject.toml", "--only-binary", ":all:", "--python", sys.executable]
    env = os.environ | {"MACOSX_DEPLOYMENT_TARGET": "14.0"}
    done = subprocess.run([*command, "--python-platform", platform], cwd=ROOT, env=env, capture_output=True)
    assert done.returncode == 0, done.stderr.decode()
