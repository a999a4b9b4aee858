"""Addresses of other servers, as an admin types them."""

from urllib.parse import urlsplit

from runs.protocol.errors import Invalid


def check_address(url: str, *, field: str, example: str, credentials_go_in: str) -> None:
    try:
        parts = urlsplit(url)
        usable = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        usable = False
    if not usable or len(url) > 2000 or " " in url or not url.isprintable():
        raise Invalid(f"must be an http or https address, such as {example}", field=field)
    if "@" in parts.netloc:
        raise Invalid(
            f"may not hold a user name or password; put them in {credentials_go_in}, which is encrypted",
            field=field,
        )
