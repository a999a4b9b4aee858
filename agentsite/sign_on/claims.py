"""Reading a person out of the claims that a provider has signed."""

from dataclasses import dataclass
from typing import Any

from runs.protocol import limits
from runs.protocol.errors import Forbidden
from runs.protocol.strict_json import Json

SUBJECT_LENGTH = 255
MAX_GROUPS = 5_000


@dataclass(frozen=True)
class Person:
    """Only `issuer` and `subject` say who it is. `name` is for naming a new account.

    `known_as` has all their names and addresses, verified or not. It can only stop an account being made.
    """

    issuer: str
    subject: str
    name: str
    groups: list[str]
    has_groups_claim: bool
    known_as: list[str]


def find_claim(claims: Json, name: str) -> Any:
    """The claim of that name, or else the one at that path, such as `realm_access.roles`."""
    if name in claims:
        return claims[name]
    found: Any = claims
    for key in name.split("."):
        found = found.get(key) if isinstance(found, dict) else None
    return found


def check_groups_are_whole(claims: Json, groups_claim: str) -> None:
    """Entra ID leaves out the groups of someone who has too many. That must not pass for having none."""
    elsewhere = claims.get("_claim_names")
    is_elsewhere = isinstance(elsewhere, dict) and groups_claim in elsewhere
    if is_elsewhere or (groups_claim == "groups" and claims.get("hasgroups")):
        raise Forbidden(
            "The provider left your groups out, as it does when there are too many. Ask its administrator "
            "to send only the groups that are assigned to Sayso.",
            code="groups_left_out",
        )


def read_person(claims: Json, groups_claim: str) -> Person:
    subject = claims.get("sub")
    if not (isinstance(subject, str) and 0 < len(subject) <= SUBJECT_LENGTH and subject.isprintable()):
        raise Forbidden("The provider sent no usable `sub` claim.", code="bad_subject")
    # Some providers let people type any address.
    is_verified = claims.get("email_verified") is True or claims.get("email_verified") == "true"
    trusted = claims if is_verified else {name: value for name, value in claims.items() if name != "email"}
    groups = find_claim(trusted, groups_claim)
    return Person(
        issuer=claims["iss"],
        subject=subject,
        name=_read_names(trusted)[0],
        groups=_read_groups(groups, groups_claim),
        has_groups_claim=groups is not None,
        known_as=_read_names(claims),
    )


def _read_names(claims: Json) -> list[str]:
    names = [claims.get(key) for key in ("email", "preferred_username", "name")]
    return [*(each for each in names if isinstance(each, str) and each.strip()), claims["sub"]]


def _read_groups(value: Any, groups_claim: str) -> list[str]:
    # Many providers omit the claim for someone in no group, and some send a lone group as text.
    groups = [] if value is None else [value] if isinstance(value, str) else value
    if not (isinstance(groups, list) and all(isinstance(each, str) for each in groups)):
        raise Forbidden(f"The provider's `{groups_claim}` claim is not a list of names.", code="bad_groups")
    if len(groups) > MAX_GROUPS:
        raise Forbidden(f"The provider sent more than {MAX_GROUPS:,} groups.", code="bad_groups")
    return sorted({each for each in groups if len(each) <= limits.NAME_LENGTH})  # No mapping is longer.
