import pytest

from tests.support.sign_on import Provider


@pytest.fixture
def provider(db, settings):
    running = Provider()
    settings.ROOT_URLCONF = "tests.support.sign_on"
    settings.SAYSO_OIDC_ISSUER = running.url
    settings.SAYSO_OIDC_CLIENT_ID, settings.SAYSO_OIDC_CLIENT_SECRET = "sayso", "sample"
    settings.PASSWORD_HASHERS = ["django.contrib.auth.hashers.MD5PasswordHasher"]
    yield running
    running.close()


@pytest.fixture
def mapped(admin, provider):
    """The provider's groups `admins`, `reviewers` and `annotators` give those roles."""
    for role in ("admin", "reviewer", "annotator"):
        reply = admin.pages.post("/settings/sign-on/", {"provider_group": f"{role}s", "role": role})
        assert reply.status_code == 302
