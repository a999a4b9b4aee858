"""Every setting comes from the environment; docs/configuration.md lists them."""

import os
import re
from datetime import timedelta
from typing import Any
from urllib.parse import parse_qsl, urlencode, urlsplit

import environ
from django.core.exceptions import ImproperlyConfigured

from agentsite import home
from runs.protocol import limits

env = environ.Env()


def _positive(name: str, default: float) -> float:
    text = env.str(name, "") or str(default)
    try:
        if 0 < float(text) < float("inf"):
            return float(text)
    except ValueError:
        pass
    raise ImproperlyConfigured(f"{name} must be a number above 0, not '{text}'.")


def _choice(name: str, *choices: str) -> str:
    chosen = env.str(name, "").lower() or choices[0]
    if chosen not in choices:
        raise ImproperlyConfigured(f"{name} must be one of {', '.join(choices)}, not '{chosen}'.")
    return chosen


def _list(name: str) -> list[str]:
    return [each.strip() for each in env.list(name, default=[]) if each.strip()]


def _slack_token(name: str, prefix: str) -> str:
    token = env.str(name, "").strip()
    if token and not re.fullmatch(rf"{prefix}[A-Za-z0-9-]+", token):
        raise ImproperlyConfigured(f"{name} must be a Slack token that starts with {prefix}.")
    return token


def _with_verified_tls(url: str) -> str:
    """Require a valid certificate on `rediss://` unless the URL opts out. Celery's default accepts any."""
    parts = urlsplit(url)
    if parts.scheme != "rediss":
        return url
    options = {"ssl_cert_reqs": "required"} | dict(parse_qsl(parts.query))
    return parts._replace(query=urlencode(options)).geturl()


def _check_issuer(url: str) -> None:
    parts = urlsplit(url)
    is_local = parts.scheme == "http" and parts.hostname in ("localhost", "127.0.0.1", "::1")
    if not (is_local or (parts.scheme == "https" and parts.hostname)) or "/.well-known/" in url:
        raise ImproperlyConfigured(
            f"SAYSO_OIDC_ISSUER must be the provider's https:// address, without /.well-known/, not '{url}'."
        )


SAYSO_HOME = home.prepare()
SAYSO_DEMO = env.bool("SAYSO_DEMO", False)
SAYSO_SCRIPTED = False  # Set by the demo when it uses its scripted model.
SAYSO_URL_IS_SET = bool(env.str("SAYSO_URL", ""))
SAYSO_URL = env.str("SAYSO_URL", "").rstrip("/") or "http://127.0.0.1:8000"
SAYSO_ALLOWED_HOSTS = _list("SAYSO_ALLOWED_HOSTS")
SAYSO_AGENTS = _list("SAYSO_AGENTS")
SAYSO_MODEL = env.str("SAYSO_MODEL", "")
SAYSO_LEASE_SECONDS = _positive("SAYSO_LEASE_SECONDS", 30)
SAYSO_DRAIN_SECONDS = _positive("SAYSO_DRAIN_SECONDS", 5)
SAYSO_THREADS = max(1, int(_positive("SAYSO_THREADS", 64)))
SAYSO_TOKEN_RATE = _positive("SAYSO_TOKEN_RATE", 1000)
SAYSO_SOCKETS = int(_positive("SAYSO_SOCKETS", 5000))
SAYSO_CLIENT_IP_HEADER = env.str("SAYSO_CLIENT_IP_HEADER", "")
SAYSO_METRICS_TOKEN = env.str("SAYSO_METRICS_TOKEN", "")
SAYSO_TRACES = env.bool("SAYSO_TRACES", False)

SAYSO_OIDC_ISSUER = env.str("SAYSO_OIDC_ISSUER", "").strip()
SAYSO_OIDC_CLIENT_ID = env.str("SAYSO_OIDC_CLIENT_ID", "").strip()
# Not through `env`, which would take a secret that starts with `$` for the name of another variable.
SAYSO_OIDC_CLIENT_SECRET = os.environ.get("SAYSO_OIDC_CLIENT_SECRET", "").strip()
SAYSO_OIDC_SCOPES = env.str("SAYSO_OIDC_SCOPES", "").replace(",", " ").split() or ["email", "profile"]
SAYSO_OIDC_GROUPS_CLAIM = env.str("SAYSO_OIDC_GROUPS_CLAIM", "").strip() or "groups"
SAYSO_OIDC_CONTACT = env.str("SAYSO_OIDC_CONTACT", "")
SAYSO_OIDC_SESSION_HOURS = _positive("SAYSO_OIDC_SESSION_HOURS", 12)
SAYSO_OIDC_ACCESS_DAYS = _positive("SAYSO_OIDC_ACCESS_DAYS", 7)
SAYSO_PASSWORDS = _choice("SAYSO_PASSWORDS", "on", "off") == "on"
_oidc = {
    "SAYSO_OIDC_ISSUER": SAYSO_OIDC_ISSUER,
    "SAYSO_OIDC_CLIENT_ID": SAYSO_OIDC_CLIENT_ID,
    "SAYSO_OIDC_CLIENT_SECRET": SAYSO_OIDC_CLIENT_SECRET,
}
if any(_oidc.values()) and not all(_oidc.values()):
    _unset = " and ".join(name for name, value in _oidc.items() if not value)
    raise ImproperlyConfigured(f"Single sign-on also needs {_unset}.")
if SAYSO_OIDC_ISSUER:
    _check_issuer(SAYSO_OIDC_ISSUER)
elif not SAYSO_PASSWORDS:
    raise ImproperlyConfigured("SAYSO_PASSWORDS=off needs SAYSO_OIDC_ISSUER, or nobody could sign in.")
if SAYSO_OIDC_ACCESS_DAYS > 366:
    raise ImproperlyConfigured("SAYSO_OIDC_ACCESS_DAYS must be at most 366.")

SAYSO_SLACK_BOT_TOKEN = _slack_token("SAYSO_SLACK_BOT_TOKEN", "xoxb-")
SAYSO_SLACK_APP_TOKEN = _slack_token("SAYSO_SLACK_APP_TOKEN", "xapp-")
SAYSO_SLACK_API_URL = (env.str("SAYSO_SLACK_API_URL", "") or "https://slack.com/api").rstrip("/") + "/"
SAYSO_SLACK = bool(SAYSO_SLACK_BOT_TOKEN)
if bool(SAYSO_SLACK_APP_TOKEN) != SAYSO_SLACK:
    raise ImproperlyConfigured("Set both SAYSO_SLACK_BOT_TOKEN and SAYSO_SLACK_APP_TOKEN, or neither.")
if urlsplit(SAYSO_SLACK_API_URL).scheme not in ("http", "https"):
    raise ImproperlyConfigured("SAYSO_SLACK_API_URL must look like https://slack.com/api/.")

DATABASE_URL = env.str("DATABASE_URL", "")
REDIS_URL = _with_verified_tls(env.str("REDIS_URL", ""))
SAYSO_SCALED = bool(DATABASE_URL)
if bool(DATABASE_URL) != bool(REDIS_URL):
    given, missing = ("DATABASE_URL", "REDIS_URL") if DATABASE_URL else ("REDIS_URL", "DATABASE_URL")
    raise ImproperlyConfigured(
        f"{given} is set but {missing} is not. Several processes need both a shared database and a shared "
        "broker. Set both for scaled mode, or neither for embedded mode."
    )

_public_url = urlsplit(SAYSO_URL)
if _public_url.scheme not in ("http", "https") or not _public_url.hostname or _public_url.path:
    raise ImproperlyConfigured(f"SAYSO_URL must look like https://sayso.example.com, not '{SAYSO_URL}'.")

DEBUG = False  # Only `sayso serve --develop` turns it on.
SECRET_KEY = env.str("SAYSO_SECRET_KEY", "") or (SAYSO_HOME / home.SECRET_KEY_FILE).read_text().strip()
ALLOWED_HOSTS = ["localhost", "127.0.0.1", "[::1]", _public_url.hostname, *SAYSO_ALLOWED_HOSTS]
CSRF_TRUSTED_ORIGINS = [SAYSO_URL] if SAYSO_URL_IS_SET else []
CSRF_FAILURE_VIEW = "runs.views.errors.csrf_failure"
# Cookies ignore the port, so a demo beside a real server would sign its user out.
SESSION_COOKIE_NAME = "sayso_demo" if SAYSO_DEMO else "sessionid"
if _public_url.scheme == "https":
    SESSION_COOKIE_SECURE = CSRF_COOKIE_SECURE = True
    SECURE_PROXY_SSL_HEADER = ("HTTP_X_FORWARDED_PROTO", "https")
    SECURE_SSL_REDIRECT = True
    SECURE_REDIRECT_EXEMPT = ["^healthz$", "^metrics$"]  # Probes bypass the proxy.
    SECURE_HSTS_SECONDS = 365 * 86_400
    # HSTS for subdomains and HSTS preloading affect other hosts, so they are left to the domain's owner.
    SILENCED_SYSTEM_CHECKS = ["security.W005", "security.W021"]
DATA_UPLOAD_MAX_MEMORY_SIZE = limits.BODY_BYTES
DATA_UPLOAD_MAX_NUMBER_FIELDS = 10_000
DATA_UPLOAD_MAX_NUMBER_FILES = 1000

INSTALLED_APPS = [
    "agentsite",
    "reviews",
    "runs",
    "django.contrib.admin",
    "django.contrib.auth",
    "django.contrib.contenttypes",
    "django.contrib.humanize",
    "django.contrib.messages",
    "django.contrib.sessions",
    "django.contrib.staticfiles",
    "axes",
    "django_htmx",
]
MIDDLEWARE = [
    "django.middleware.security.SecurityMiddleware",
    "agentsite.middleware.content_security_policy",
    "whitenoise.middleware.WhiteNoiseMiddleware",
    "django.contrib.sessions.middleware.SessionMiddleware",
    "django.middleware.common.CommonMiddleware",
    "django.middleware.csrf.CsrfViewMiddleware",
    "django.contrib.auth.middleware.AuthenticationMiddleware",
    "django.contrib.messages.middleware.MessageMiddleware",
    "django.middleware.clickjacking.XFrameOptionsMiddleware",
    "django_htmx.middleware.HtmxMiddleware",
    "agentsite.middleware.explain_wrong_methods",
    "agentsite.middleware.mask_secrets",
    "axes.middleware.AxesMiddleware",
]
ROOT_URLCONF = "agentsite.urls"
DEFAULT_AUTO_FIELD = "django.db.models.BigAutoField"
USE_I18N = False
TIME_ZONE = "UTC"

# A checkout has templates, static files, docs and the client beside this package. A wheel has them inside.
SAYSO_ASSETS = home.CHECKOUT if home.IS_CHECKOUT else home.CHECKOUT / "agentsite"
TEMPLATES = [
    {
        "BACKEND": "django.template.backends.django.DjangoTemplates",
        "DIRS": [*_list("SAYSO_TEMPLATES"), SAYSO_ASSETS / "templates"],
        "APP_DIRS": True,
        "OPTIONS": {
            "builtins": ["django.templatetags.static", "runs.text"],
            "context_processors": [
                "django.template.context_processors.request",
                "django.contrib.auth.context_processors.auth",
                "django.contrib.messages.context_processors.messages",
                "runs.views.pages.frame",
            ],
        },
    }
]
STATIC_URL = "/static/"
STATICFILES_DIRS = [SAYSO_ASSETS / "static"]
WHITENOISE_USE_FINDERS = True

AUTHENTICATION_BACKENDS = [
    "axes.backends.AxesStandaloneBackend",
    # Without it, the sessions that passwords opened end too.
    *(["django.contrib.auth.backends.ModelBackend"] if SAYSO_PASSWORDS else []),
    "runs.views.signin.NoPasswordBackend",
]
AUTH_PASSWORD_VALIDATORS = [
    {"NAME": f"django.contrib.auth.password_validation.{name}Validator"}
    for name in ("MinimumLength", "CommonPassword", "NumericPassword", "UserAttributeSimilarity")
]
LOGIN_URL = "/login/"
LOGIN_REDIRECT_URL = "/"
LOGOUT_REDIRECT_URL = "/login/"
AXES_FAILURE_LIMIT = 5
AXES_COOLOFF_TIME = timedelta(minutes=5)
AXES_LOCKOUT_PARAMETERS = [["username", "ip_address"]]
AXES_LOCKOUT_CALLABLE = "runs.views.errors.locked_out"
AXES_USERNAME_CALLABLE = "runs.views.signin.name_for_lockouts"
AXES_RESET_ON_SUCCESS = True
AXES_ENABLE_ADMIN = False

DATABASES: dict[str, dict[str, Any]]
CHANNEL_LAYERS: dict[str, dict[str, Any]]
CELERY_BROKER_TRANSPORT_OPTIONS: dict[str, Any]
if SAYSO_SCALED:
    if urlsplit(DATABASE_URL).scheme not in ("postgres", "postgresql"):
        raise ImproperlyConfigured("DATABASE_URL must name PostgreSQL: postgres://user:password@host/name.")
    DATABASES = {"default": env.db_url_config(DATABASE_URL) | {"CONN_HEALTH_CHECKS": True}}
    # Behind PgBouncer, each transaction may get another connection, so no cursor may outlive one.
    DATABASES["default"]["DISABLE_SERVER_SIDE_CURSORS"] = True
    DATABASES["default"].setdefault("OPTIONS", {})["pool"] = {
        "min_size": 1,
        "max_size": max(2, int(_positive("SAYSO_DATABASE_CONNECTIONS", 16))),
        "timeout": 10,
    }
    CHANNEL_LAYERS = {
        "default": {
            "BACKEND": "channels_redis.pubsub.RedisPubSubChannelLayer",
            "CONFIG": {"hosts": [REDIS_URL]},
        }
    }
    CELERY_BROKER_URL = REDIS_URL
    CELERY_BROKER_TRANSPORT_OPTIONS = {"socket_connect_timeout": 1, "socket_timeout": 5, "max_retries": 0}
else:
    DATABASES = {
        "default": {
            "ENGINE": "agentsite.sqlite",
            "NAME": SAYSO_HOME / home.DATABASE_FILE,
            "OPTIONS": {
                "transaction_mode": "IMMEDIATE",
                "timeout": 30,
                # FULL, so that an acknowledged answer survives a loss of power.
                "init_command": "PRAGMA journal_mode=WAL; PRAGMA synchronous=FULL",
            },
        }
    }
    CHANNEL_LAYERS = {
        "default": {"BACKEND": "runs.live.layers.EmbeddedChannelLayer", "CONFIG": {"capacity": 1000}}
    }
    CELERY_BROKER_URL = "memory://localhost/"
    CELERY_BROKER_TRANSPORT_OPTIONS = {"polling_interval": 0.01}

CELERY_TASK_IGNORE_RESULT = True
CELERY_RESULT_BACKEND_THREAD_SAFE = True  # Or each thread would build its own disabled backend.
CELERY_WORKER_ENABLE_REMOTE_CONTROL = False
CELERY_WORKER_HIJACK_ROOT_LOGGER = False
CELERY_WORKER_PREFETCH_MULTIPLIER = 1 if SAYSO_SCALED else 0
CELERY_BROKER_CONNECTION_MAX_RETRIES = None
CELERY_BROKER_CONNECTION_RETRY_ON_STARTUP = True

LOGGING = {
    "version": 1,
    "disable_existing_loggers": False,
    "formatters": {
        "text": {"()": "agentsite.monitoring.logs.Text"},
        "json": {"()": "agentsite.monitoring.logs.Json"},
    },
    "handlers": {
        "console": {
            "class": "logging.StreamHandler",
            "formatter": _choice("SAYSO_LOG_FORMAT", "text", "json"),
        }
    },
    "root": {"handlers": ["console"], "level": "WARNING"},
    "loggers": {
        "sayso": {"level": _choice("SAYSO_LOG_LEVEL", "warning", "info").upper()},
        "django": {"level": "WARNING"},
        "django.request": {"level": "ERROR"},  # A 4xx is already reported to its caller.
        "apprise": {"level": "CRITICAL"},  # It logs target URLs, which are credentials.
        "slack_sdk": {"level": "CRITICAL"},  # It logs whole replies. Sayso logs each failure itself.
    },
}
