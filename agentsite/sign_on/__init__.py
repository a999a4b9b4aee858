"""Single sign-on with OpenID Connect. The server imports it only if SAYSO_OIDC_ISSUER is set."""
