"""Users, roles and tokens."""

import secrets

from django.contrib.auth.models import User
from django.contrib.auth.password_validation import validate_password
from django.core.exceptions import ValidationError
from django.core.validators import validate_slug
from django.db import transaction

from runs import hooks
from runs.actions.audit import audit
from runs.live import bus
from runs.models import Caller, Membership, Project, Role, Token
from runs.models.access import ADMINS
from runs.protocol import exact
from runs.protocol.errors import Conflict, Invalid, NotFound

DEFAULT_PROJECT = "default"


def ensure_project(slug: str = DEFAULT_PROJECT) -> Project:
    try:
        validate_slug(slug)
    except ValidationError:
        raise Invalid("use only letters, digits, hyphens and underscores", field="project") from None
    if len(slug) > 60:
        raise Invalid("is longer than 60 characters", field="project")
    return Project.objects.get_or_create(slug=slug)[0]


def find_project(slug: str) -> Project:
    if project := Project.objects.filter(slug=slug).first():
        return project
    known = ", ".join(Project.objects.order_by("slug").values_list("slug", flat=True))
    raise NotFound(f"there is none named '{slug}'; these exist: {known}", field="project")


@transaction.atomic
def create_user(username: str, password: str | None, *, superuser: bool = False) -> User:
    """With no password, the user can only come in by a link."""
    user = User(username=username, is_superuser=superuser)
    user.set_password(password)
    try:
        user.full_clean(exclude=["password"])
    except ValidationError as error:
        raise Invalid(" ".join(error.messages), field="username") from None
    try:
        if password is not None:
            validate_password(password, user)
    except ValidationError as error:
        raise Invalid(" ".join(error.messages), field="password") from None
    user.save()
    return user


@transaction.atomic
def create_first_admin(username: str, password: str | None) -> User:
    # Locked, so that a link opened twice at once creates one admin.
    project = Project.objects.select_for_update().get(pk=ensure_project().pk)
    if User.objects.exists():
        raise Conflict("This link has been used: Sayso already has its first user.")
    user = create_user(username, password, superuser=True)
    set_role(user, Role.ADMIN, by=Caller.system(project))
    return user


@transaction.atomic
def set_role(user: User, role: str, *, by: Caller) -> Membership:
    by.require(ADMINS, "manage members")
    if role not in Role.values:
        raise Invalid(f"must be one of: {', '.join(Role.values)}", field="role")
    if role != Role.ADMIN:
        _keep_an_admin(user, by)
    before = Membership.objects.filter(project=by.project, user=user).values_list("role", flat=True).first()
    membership, _ = Membership.objects.update_or_create(
        project=by.project, user=user, defaults={"role": role}
    )
    audit("member.role_set", user.username, by=by, before=before, after=role)
    bus.publish(bus.access_topic(by.project.pk), {})
    return membership


@transaction.atomic
def remove_member(membership: Membership, *, by: Caller) -> None:
    by.require(ADMINS, "manage members")
    _keep_an_admin(membership.user, by)
    hooks.member_removed(membership)
    Token.objects.filter(project=by.project, user=membership.user).delete()
    audit("member.removed", membership.user.username, by=by, before=membership.role)
    membership.delete()
    bus.publish(bus.access_topic(by.project.pk), {})


def _keep_an_admin(leaving: User, by: Caller) -> None:
    # Locked, so that two admins cannot each demote the other.
    admins = Membership.objects.select_for_update().filter(project=by.project, role=Role.ADMIN).order_by("pk")
    if [membership.user_id for membership in admins] == [leaving.pk]:
        raise Conflict(f"{leaving.username} is this project's only admin. Make someone else an admin first.")


@transaction.atomic
def create_token(name: str, *, by: Caller, user: User | None = None, owner: User | None = None) -> str:
    """Returns the secret, which cannot be shown again. Without `user`, the token is an agent's."""
    if user is None or user != by.user:
        by.require(ADMINS, "create this token")
    if user and owner:
        raise Invalid("only an agent's token has one; a personal token is its user's", field="owner")
    for field, person in (("user", user), ("owner", owner)):
        if person and not Caller.for_user(person, by.project):
            raise Invalid(f"{person.username} is not a member of the project '{by.project}'", field=field)
    secret = f"sayso_{secrets.token_urlsafe(32)}"
    token = Token.objects.create(
        project=by.project,
        user=user,
        owner=owner,
        name=exact.check_name(name, "name"),
        digest=Token.digest_of(secret),
        hint=secret[-4:],
    )
    owned = {"owner": owner.username} if owner else {}
    audit("token.created", token, by=by, kind="user" if user else "agent", **owned)
    return secret


@transaction.atomic
def revoke_token(token: Token, *, by: Caller) -> None:
    if token.user is None or token.user != by.user:
        by.require(ADMINS, "revoke this token")
    audit("token.revoked", token, by=by)
    token.delete()
