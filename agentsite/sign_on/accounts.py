"""Finding, creating, linking and unlinking the accounts of a provider's people."""

import re
from datetime import timedelta
from itertools import count

from django.conf import settings
from django.contrib.auth.models import User
from django.db import transaction
from django.utils import timezone

from agentsite.sign_on.claims import Person
from reviews.actions import mappings
from reviews.models.sign_on import MappedGroupMember
from runs.actions import members
from runs.actions.audit import audit
from runs.actions.sign_ins import audit_as_user, audited_projects
from runs.models import Caller, Identity, Project
from runs.models.access import is_linked, projects_of
from runs.protocol.errors import Conflict

_RESERVED_NAMES = {"sayso", "anonymous", "restore", mappings.ACTOR}  # Actors in the audit log.


class LinkFirst(Conflict):
    """The person may own an account that is not linked. With a second, they would count as two approvers."""

    code = "account_not_linked"

    def __init__(self, account: User) -> None:
        super().__init__(f"The account “{account}” may be yours, and is not linked to single sign-on.")
        self.account = account


def find_account(person: Person) -> User | None:
    return User.objects.filter(identity__issuer=person.issuer, identity__subject=person.subject).first()


@transaction.atomic
def admit(person: Person) -> User | None:
    """Apply the person's groups, and return their account if it then has a project.

    Having no project is returned and not raised, so that the removals that caused it are committed.
    """
    members.lock_access()
    user = find_account(person)
    if user is None:
        if not mappings.gives_access(person.groups):
            return None
        if namesake := _find_unlinked_namesake(person):
            raise LinkFirst(namesake)
        user = members.create_user(_unused_name(person.name), None)
        _store_identity(user, person)
    return user if user.is_active and _renew(user, person) else None


@transaction.atomic
def link(user_id: int, person: Person) -> User:
    """The account loses its password, which would otherwise outlast its owner's time at the company."""
    members.lock_access()
    user = User.objects.get(pk=user_id)
    if is_linked(user):
        raise Conflict("Your account is linked already.", code="already_linked")
    if other := find_account(person):
        raise Conflict(
            f"That sign-on belongs to the account “{other}”. Whoever runs Sayso can free it with "
            "`sayso unlink`.",
            code="already_linked",
        )
    _store_identity(user, person)
    _sign_out_everywhere(user)
    _renew(user, person)
    audit_as_user("user.linked", user, issuer=person.issuer, sub=person.subject)
    return user


@transaction.atomic
def unlink(user: User) -> None:
    """For the command line. The tokens are revoked, since nothing would limit their time any more."""
    members.lock_access()
    if not is_linked(user):
        raise Conflict(f"{user} is not linked to single sign-on.")
    for project in Project.objects.order_by("pk"):
        members.revoke_tokens_of(user, Caller.system(project))
    Identity.objects.filter(user=user).delete()
    user.memberships.update(is_mapped=False)
    MappedGroupMember.objects.filter(user=user).delete()
    _sign_out_everywhere(user)
    for project in audited_projects(user):
        audit("user.unlinked", user.username, by=Caller.system(project))


def _find_unlinked_namesake(person: Person) -> User | None:
    names = {_comparable(name) for name in person.known_as} - {""}
    for user in User.objects.filter(is_active=True, identity=None).order_by("pk"):
        if names & {_comparable(user.username), _comparable(user.email)} and projects_of(user).exists():
            return user
    return None


def _comparable(name: str) -> str:
    """`Sam Lee`, `sam_lee` and `sam.lee@example.com` give the same."""
    return re.sub(r"[\W_]+", "", User.normalize_username(name[:500]).partition("@")[0].casefold())


def _store_identity(user: User, person: Person) -> None:
    Identity.objects.create(
        user=user, issuer=person.issuer, subject=person.subject, access_until=timezone.now()
    )


def _renew(user: User, person: Person) -> bool:
    """Someone who is left with no project loses their sessions and tokens at once."""
    mappings.apply_mappings(user, person.groups)
    has_project = projects_of(user).exists()
    until = timezone.now() + timedelta(days=settings.SAYSO_OIDC_ACCESS_DAYS if has_project else 0)
    Identity.objects.filter(user=user).update(groups=person.groups, access_until=until)
    return has_project


def _sign_out_everywhere(user: User) -> None:
    user.set_unusable_password()  # A new random value, and sessions are tied to the old one.
    user.save(update_fields=["password"])


def _unused_name(wanted: str) -> str:
    """A name that is taken gets a number, and never leads into the account that has it."""
    base = re.sub(r"[^\w.@+-]+", "-", User.normalize_username(wanted[:500]))[:140].strip("-") or "user"
    taken = _RESERVED_NAMES | {name.casefold() for name in User.objects.values_list("username", flat=True)}
    names = (f"{base}-{number}" if number > 1 else base for number in count(1))
    return next(name for name in names if name.casefold() not in taken)
