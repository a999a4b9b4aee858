"""Projects, users, roles and tokens."""

import secrets
from dataclasses import replace

from django.conf import settings
from django.contrib.auth.models import User
from django.contrib.auth.password_validation import validate_password
from django.core.exceptions import ValidationError
from django.core.validators import validate_slug
from django.db import transaction
from django.db.models import Q, QuerySet

from runs import hooks
from runs.actions.audit import audit
from runs.live import bus
from runs.models import Caller, Membership, Project, Role, Token
from runs.models.access import ADMINS, ANSWERERS, has_current_access, is_linked, projects_of
from runs.protocol import strict_json
from runs.protocol.errors import Conflict, Forbidden, Invalid, NotFound

DEFAULT_PROJECT = "default"


def ensure_project(slug: str = DEFAULT_PROJECT) -> Project:
    """Find the project or create it. It checks no role, so it is only for start-up and the command line."""
    if slug == DEFAULT_PROJECT:  # It is built in, so its creation is not audited.
        return Project.objects.get_or_create(slug=slug)[0]
    return Project.objects.filter(slug=slug).first() or _create_project(slug, None)


def create_project(slug: str, *, by: Caller) -> Project:
    require_superuser(by, "make a project")
    return _create_project(slug, by)


@transaction.atomic
def _create_project(slug: str, by: Caller | None) -> Project:
    try:
        validate_slug(slug)
    except ValidationError:
        raise Invalid("use only letters, digits, hyphens and underscores", field="project") from None
    if len(slug) > 60:
        raise Invalid("is longer than 60 characters", field="project")
    lock_access()
    if taken := Project.objects.filter(slug__iexact=slug).first():
        raise Invalid(f"the project '{taken}' exists", field="project")
    project = Project.objects.create(slug=slug)
    audit("project.created", slug, by=replace(by, project=project) if by else Caller.system(project))
    return project


def find_project(slug: str) -> Project:
    if project := Project.objects.filter(slug=slug).first():
        return project
    known = ", ".join(Project.objects.order_by("slug").values_list("slug", flat=True))
    raise NotFound(f"there is none named '{slug}'; these exist: {known}", field="project")


def lock_access() -> None:
    """Serialize changes to accounts and roles, so that two admins cannot demote each other."""
    Project.objects.select_for_update(no_key=True).get(pk=ensure_project().pk)


def find_user(username: str) -> User | None:
    """The account of exactly this name. A name that differs from an account's only in case is refused."""
    username = User.normalize_username(username)
    if user := User.objects.filter(username=username).first():
        return user
    # Compared here, since SQLite folds only ASCII.
    for name in User.objects.values_list("username", flat=True):
        if name.casefold() == username.casefold():
            raise Invalid(
                f"the account '{name}' exists, and names cannot differ only in case", field="username"
            )
    return None


def build_user(username: str, password: str | None) -> User:
    """An unsaved account. Call it outside a transaction, since hashing is slow.

    With no password, the user can sign in only by a link.
    """
    user = User(username=username)
    try:
        user.full_clean(exclude=["password"])
    except ValidationError as error:
        raise Invalid(" ".join(error.messages), field="username") from None
    hash_password(user, password)
    return user


def hash_password(user: User, password: str | None) -> None:
    """Check the password, and put its hash on `user`. Nothing is saved."""
    if password is not None:
        check_may_have_password(user)
    try:
        if password is not None:
            validate_password(password, user)
    except ValidationError as error:
        raise Invalid(" ".join(error.messages), field="password") from None
    user.set_password(password)


def check_may_have_password(user: User) -> None:
    if not settings.SAYSO_PASSWORDS:
        raise Forbidden("Passwords are turned off on this server.")
    if user.pk and is_linked(user):
        raise Forbidden(
            f"{user} uses single sign-on, and can have no password unless `sayso unlink` ends that."
        )


def create_user(username: str, password: str | None) -> User:
    return store_user(build_user(username, password))


@transaction.atomic
def store_user(user: User) -> User:
    lock_access()
    if find_user(user.username):
        raise Invalid(f"the account '{user}' exists", field="username")
    user.save()
    return user


def create_first_admin(username: str, password: str | None) -> User:
    user = build_user(username, password)
    with transaction.atomic():
        lock_access()  # So that a link opened twice at once creates one admin.
        if User.objects.exists():
            raise Conflict("This link has been used: Sayso already has its first user.")
        operator = Caller.system(ensure_project())
        add_member(user, Role.ADMIN, by=operator)
        grant_superuser(user, by=operator)
    return user


@transaction.atomic
def store_password(user: User, *, by: Caller | None = None) -> None:
    """Save a new password's hash, and audit it in each of the user's projects. Commands give no `by`."""
    lock_access()  # The account may be being linked.
    check_may_have_password(user)
    user.save(update_fields=["password"])
    for project in projects_of(user):
        caller = Caller.for_user(user, project) if by else None
        audit("member.password_changed", user.username, by=caller or Caller.system(project))
        bus.publish(bus.access_topic(project.pk), {})  # The user's other browsers are signed out now.


@transaction.atomic
def add_member(user: User, role: str, *, by: Caller) -> Membership:
    """Add someone who is not in the project yet. An unsaved account is stored."""
    by.require(ADMINS, "manage members")
    lock_access()
    if user.pk is None:
        store_user(user)
        audit("member.account_created", user.username, by=by)
    elif user.is_superuser:
        raise Invalid(f"the account '{user}' is already an admin of every project", field="username")
    elif known := by.project.memberships.filter(user=user).first():
        raise Invalid(
            f"the account '{user}' is already a member, as {known.role}; change that in the list",
            field="username",
        )
    return set_role(user, role, by=by)


@transaction.atomic
def assign_role(user: User, role: str, project_slug: str, *, superuser: bool | None) -> None:
    """For the command line. Stores an unsaved account and a new project. `superuser=None` changes nothing."""
    by = Caller.system(ensure_project(project_slug))
    if superuser:
        role = Role.ADMIN  # Any other role would be listed and audited, but have no effect.
    if user.pk is None:
        add_member(user, role, by=by)
    else:
        if superuser is False:
            revoke_superuser(user, by=by)
        set_role(user, role, by=by)
    if superuser:
        grant_superuser(user, by=by)


@transaction.atomic
def set_role(user: User, role: str, *, by: Caller) -> Membership:
    by.require(ADMINS, "manage members")
    if role not in Role.values:
        raise Invalid(f"must be one of: {', '.join(Role.values)}", field="role")
    lock_access()
    if by.user:  # The command line can take a role out of the provider's hands.
        check_is_not_mapped(user, by.project)
    if role != Role.ADMIN:
        check_may_step_down(user, by.project)
    return _store_role(user, role, by, is_mapped=False)


def check_is_not_mapped(user: User, project: Project) -> None:
    if project.memberships.filter(user=user, is_mapped=True).exists():
        raise Conflict(f"The provider's groups decide {user}’s role. Change those, or their mapping.")


def set_mapped_role(user: User, role: str | None, *, by: Caller) -> None:
    """Give the role that the provider's groups give, or with None remove the member. Hold `lock_access`.

    Even a project's last admin loses the role, since nobody may keep what the provider has taken away.
    """
    before = by.project.memberships.filter(user=user).first()
    if role and (before is None or before.role != role):
        _store_role(user, role, by, is_mapped=True)
    elif before and not role:
        _delete_membership(before, by)


def _store_role(user: User, role: str, by: Caller, *, is_mapped: bool) -> Membership:
    before = by.project.memberships.filter(user=user).values_list("role", flat=True).first()
    membership, _ = Membership.objects.update_or_create(
        project=by.project, user=user, defaults={"role": role, "is_mapped": is_mapped}
    )
    if before in ANSWERERS and role not in ANSWERERS and not _is_superuser(user):
        hooks.reviewer_left(by.project, user)
    if before != role:
        audit("member.role_set", user.username, by=by, before=before, after=role)
    bus.publish(bus.access_topic(by.project.pk), {})
    return membership


@transaction.atomic
def remove_member(membership: Membership, *, by: Caller) -> None:
    by.require(ADMINS, "manage members")
    lock_access()
    check_may_step_down(membership.user, by.project)
    _delete_membership(membership, by)


def _is_superuser(user: User) -> bool:
    return User.objects.filter(pk=user.pk, is_superuser=True).exists()


def _delete_membership(membership: Membership, by: Caller) -> None:
    user = membership.user
    if not by.project.memberships.filter(user=user).delete()[0]:
        raise NotFound(f"{user} has been removed already.")
    if not _is_superuser(user):
        hooks.reviewer_left(by.project, user)
        revoke_tokens_of(user, by)
    audit("member.removed", user.username, by=by, before=membership.role)
    bus.publish(bus.access_topic(by.project.pk), {})


def check_may_step_down(user: User, project: Project) -> None:
    """Refuse a demotion or a removal that would change nothing, or leave the project with no admin."""
    if _is_superuser(user):
        raise Conflict(
            f"{user} is an admin of every project, whatever their role here. Another such admin must take "
            "that right away first, under Settings → Members."
        )
    admins = project.memberships.filter(role=Role.ADMIN).values_list("user", flat=True)
    if list(admins) == [user.pk] and not superusers().exists():
        raise Conflict(f"{user} is this project's only admin. Make someone else an admin first.")


def superusers() -> QuerySet[User]:
    """The admins of every project."""
    return User.objects.filter(is_superuser=True, is_active=True).order_by("username")


@transaction.atomic
def grant_superuser(user: User, *, by: Caller) -> None:
    lock_access()
    require_superuser(by, "make an admin of every project")
    user.is_superuser = True
    if User.objects.filter(pk=user.pk, is_superuser=False).update(is_superuser=True):
        for project in Project.objects.order_by("pk"):
            audit("member.made_admin_of_every_project", user.username, by=replace(by, project=project))
            bus.publish(bus.access_topic(project.pk), {})


@transaction.atomic
def revoke_superuser(user: User, *, by: Caller) -> None:
    """Make the user an ordinary member, who keeps only their own role in each project."""
    lock_access()
    check_may_revoke_superuser(user, by=by)
    user.is_superuser = False
    if not User.objects.filter(pk=user.pk, is_superuser=True).update(is_superuser=False):
        return
    for project, role in own_roles(user).items():
        here = replace(by, project=project)
        if role not in ANSWERERS:
            hooks.reviewer_left(project, user)
        if role is None:
            revoke_tokens_of(user, here)
        audit(
            "member.no_longer_admin_of_every_project", user.username, by=here, before=Role.ADMIN, after=role
        )
        bus.publish(bus.access_topic(project.pk), {})


def check_may_revoke_superuser(user: User, *, by: Caller) -> None:
    require_superuser(by, "take that right away")
    # The command line has no user, and can always create another.
    if by.user and not superusers().exclude(pk=user.pk).exists():
        raise Conflict(f"{user} is the only admin of every project. Make someone else one first.")


def own_roles(user: User) -> dict[Project, str | None]:
    """The role that the user has in each project by membership alone."""
    roles = dict(user.memberships.values_list("project", "role"))
    return {project: roles.get(project.pk) for project in Project.objects.order_by("pk")}


def require_superuser(by: Caller, to: str) -> None:
    by.require(ADMINS, to)
    if by.user and not superusers().filter(pk=by.user.pk).exists():
        raise Forbidden(f"Only an admin of every project may {to}.")


def tokens_of(user: User, project: Project) -> QuerySet[Token]:
    """The user's personal tokens, and the agent tokens that they own. With single sign-on, all they made."""
    made = Q(made_by=user) if is_linked(user) else Q()
    return project.tokens.filter(Q(user=user) | Q(owner=user) | made).order_by("pk")


def revoke_tokens_of(user: User, by: Caller) -> None:
    for token in tokens_of(user, by.project):
        revoke_token(token, by=by)


@transaction.atomic
def create_token(
    name: str, *, by: Caller, user: User | None = None, owner: User | None = None, is_auditor: bool = False
) -> str:
    """Returns the secret, which cannot be shown again. Without `user`, it is an agent's or an auditor's."""
    if user is None or user != by.user:
        by.require(ADMINS, "create this token")
    if user and owner:
        raise Invalid("only an agent's token has one; a personal token is its user's", field="owner")
    if is_auditor and (user or owner):
        raise Invalid("only an agent's token has one", field="owner")
    for field, person in (("user", user), ("owner", owner)):
        if person and person.is_active and not has_current_access(person):
            raise Invalid(f"{person.username} must sign in again first", field=field)
        if person and not Caller.for_user(person, by.project):
            raise Invalid(f"{person.username} is not a member of the project '{by.project}'", field=field)
    secret = f"sayso_{secrets.token_urlsafe(32)}"
    token = Token.objects.create(
        project=by.project,
        user=user,
        owner=owner,
        made_by=by.user,
        is_auditor=is_auditor,
        name=strict_json.check_name(name, "name"),
        digest=Token.digest_of(secret),
        hint=secret[-4:],
    )
    owned: strict_json.Json = {"owner": owner.username} if owner else {}
    audit(
        "token.created", token, by=by, kind="user" if user else "auditor" if is_auditor else "agent", **owned
    )
    return secret


@transaction.atomic
def revoke_token(token: Token, *, by: Caller) -> None:
    if token.user is None or token.user != by.user:
        by.require(ADMINS, "revoke this token")
    audit("token.revoked", token, by=by)
    token.delete()
