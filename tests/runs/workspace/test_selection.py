"""What a copy leaves out by default. Every credential here is a made-up sample."""

import subprocess

import pytest
from django.urls import reverse

from runs.agent import Workspace
from runs.models.workspaces import Chunk
from runs.workspace.folders import Folder
from runs.workspace.selection import holds_credentials, matches
from runs.workspace.store import read_chunks
from tests.support.agents import decide, pending, tool_messages
from tests.support.workspaces import apply, make_project, shell, tree_of, write

PASSWORD = "PASSWORD=sample-word\n"
KEY = "-----BEGIN OPENSSH PRIVATE KEY-----\nc2FtcGxl\n-----END OPENSSH PRIVATE KEY-----\n"
URL = "https://sample:sample-word@git.example/shop.git"
WITHHELD = {
    **dict.fromkeys([".env", "api/.env.production", "PROD.ENV", ".env~", "prod.env.bak", ".envrc"], PASSWORD),
    **dict.fromkeys([".netrc", ".pgpass", ".streamlit/secrets.toml", "secrets/db.txt"], PASSWORD),
    **dict.fromkeys(["config/master.key", "infra/terraform.tfstate.backup", "release.jks"], PASSWORD),
    **dict.fromkeys(["id_ed25519", "tls/server.pem", "deploy_key", "service-account.json"], KEY),
    **dict.fromkeys([".env copy", ".env (1)", ".env2", ".env.dist.local", "env.local"], PASSWORD),
    **dict.fromkeys(
        ["secrets/prod/db", "prod-secrets.yaml", "credentials (1).json", "passwords.txt"], PASSWORD
    ),
    **dict.fromkeys(["credentials", "key.properties", "a.tfstate.17.backup", "local_settings.py"], PASSWORD),
    **dict.fromkeys(["shop-4f3a.json", "deploy/actions", "compose.override.yml", ".env.sample"], KEY),
    ".npmrc": "//registry.example/:_authToken=sample\n",
    ".docker/config.json": '{"auths": {"registry.example": {"auth": "c2FtcGxlOnNhbXBsZQ=="}}}',
    ".vscode/launch.json": f'{{"env": {{"KEY": "sk-{"A1" * 20}"}}}}',
    ".git/config": f"[remote]\nurl = {URL}\n",
    ".git/modules/vendor/config": "[http]\nextraheader = AUTHORIZATION: basic c2FtcGxl\n",
}
COPIED = {
    **dict.fromkeys([".env.example", "example.env", "secrets.sample.yaml", "env.d.ts"], PASSWORD),
    **dict.fromkeys(["secrets.py", "secrets/README.md", ".venv/lib/urls.py", ".git/COMMIT_EDITMSG"], URL),
    "certifi/cacert.pem": "-----BEGIN CERTIFICATE-----\n",
    "design/tokens.json": '{"red": "#f00"}',
    "id_ed25519.pub": "ssh-ed25519 c2FtcGxl",
    ".npmrc": "engine-strict=true\n//registry.example/:_authToken=${NPM_TOKEN}\n",
    ".gitlab-ci.yml": "POSTGRES_PASSWORD: test\nA: pg://postgres:postgres@db\nB: pg://app:${WORD}@db\n",
    **dict.fromkeys([".git/refs/heads/secrets/rotate", ".git/refs/heads/load.env", "src/.env.d.ts"], "a"),
    **dict.fromkeys(["node_modules/a/secrets/package.json", "node_modules/a/test.key"], KEY),
    **dict.fromkeys(["mail/reset_password.txt", "bin/rotate-secrets"], "a"),
    "debug.keystore": "\0",
    ".git/config": "[remote]\nurl = https://git.example/shop.git\n",
    ".env/pyvenv.cfg": "home = /usr/bin\n",  # A virtual environment.
}


@pytest.mark.parametrize(("files", "is_withheld"), [(WITHHELD, True), (COPIED, False)])
def test_credentials_are_told_from_what_a_build_needs(tmp_path, files, is_withheld):
    with Folder(make_project(tmp_path, files)) as folder:
        found = {path for path in tree_of(tmp_path) if holds_credentials(folder, path, folder.status(path))}
    assert found == (set(files) if is_withheld else set())


def test_credentials_reach_neither_the_agent_nor_the_database(coder, reviewer, project):
    subprocess.run(["git", "init", "-q", project], check=True)
    make_project(project, WITHHELD | {".ssh/anything": PASSWORD})
    (project / "link").symlink_to(".env")
    search = shell("grep -RE 'sample-word|c2FtcGxl|_authToken|sk-A1' . 2>/dev/null; git log 2>&1; true")
    run = coder.run([search, ("read_file", {"path": "link"})])
    found, linked = tool_messages(run)
    assert found.count("\n") == 1 and "does not have any commits" in found and "no such file" in linked
    stored = b"".join(read_chunks(Chunk.objects.values_list("digest", flat=True)))
    assert b"# Guide" in stored and b"sample-word" not in stored and b"c2FtcGxl" not in stored
    page = reviewer.pages.get(reverse("run_changes", args=[run.id])).text
    assert all(path in page for path in [*WITHHELD, ".ssh", "allow_secrets"])


def test_allow_secrets_lets_named_files_and_folders_in(coder, project):
    names = [".env", ".env.test", ".aws/credentials.json", "tests/keys/a.pem", "tests/keys/b.pem"]
    make_project(project, dict.fromkeys(names, KEY))
    coder.configure(allow_secrets=[".env.test", ".aws", "./tests/keys/"], exclude=["b.pem"])
    assert coder.results(shell("grep -rl PRIVATE . | LC_ALL=C sort"))[0].split() == [
        "./.aws/credentials.json",
        "./.env.test",
        "./tests/keys/a.pem",
    ]


def test_git_is_withheld_only_while_it_would_show_a_withheld_file(coder, project):
    make_project(project, {".env": PASSWORD, "tests/key.pem": KEY})
    subprocess.run("git init -q && git add app.py tests", shell=True, cwd=project, check=True)
    look = shell("git diff 2>&1 | grep -c PRIVATE; ls -Ad .git .env tests/* 2>/dev/null; true")
    assert coder.results(look) == ["0\n"]
    coder.configure(allow_secrets=["key.pem"])
    assert coder.results(look) == ["0\n.git\ntests/key.pem\n"]


@pytest.mark.parametrize("glob", ["app.py", "./app.py", "/app.py", "**/app.py", "{project}/app.py"])
def test_a_path_can_be_named_in_the_usual_ways(project, glob):
    workspace = Workspace(project, exclude=[glob.format(project=project)])
    assert [path for path in tree_of(project) if matches(path, workspace.exclude)] == ["app.py"]


def test_a_file_that_was_not_copied_is_never_replaced_or_deleted(coder, reviewer, project):
    make_project(project, {".env": PASSWORD, "docs/.env": PASSWORD})
    run = coder.run([write(".env", "A=1\n"), shell("rm -r docs")], apply(), apply(leave_out=[".env"]))
    assert "cannot be written: .env. Nobody was asked." in tool_messages(run)[-1]
    decide(reviewer, pending(run), "approve")
    assert tool_messages(run)[-1].endswith("files that your copy lacks: docs.")
    assert (project / ".env").read_text() == (project / "docs/.env").read_text() == PASSWORD
    assert not (project / "docs/guide.md").exists()


@pytest.mark.parametrize("reader", ["chunk", "entry", "chunks"])
def test_a_file_that_is_deleted_during_the_copy_is_skipped(coder, project, monkeypatch, reader):
    read = getattr(Folder, reader)

    def delete_and_read(folder, path, *more):
        if path == "old.log":
            (project / path).unlink(missing_ok=True)
        return read(folder, path, *more)

    monkeypatch.setattr(Folder, reader, delete_and_read)
    assert coder.results(shell("ls")) == ["app.py\ndocs\n"]
