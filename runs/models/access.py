"""Projects, and who may act in them."""

import hashlib
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from django.contrib.auth.models import User
from django.db import models
from django.utils import timezone

from runs.models import fast_sql
from runs.models.fields import ExactJSON, Name
from runs.protocol.errors import Forbidden


class Role(models.TextChoices):
    ADMIN = "admin"
    REVIEWER = "reviewer"
    ANNOTATOR = "annotator"


AGENT = "agent"  # What an agent token has in place of a role.
AUDITOR = "auditor"  # The same for a token that only reads the audit feed.

ADMINS = (Role.ADMIN,)
ANSWERERS = (Role.ADMIN, Role.REVIEWER)
PEOPLE = (Role.ADMIN, Role.REVIEWER, Role.ANNOTATOR)
OPERATORS = (Role.ADMIN, Role.REVIEWER, AGENT)
REPORTERS = (Role.ADMIN, AGENT)


class Project(models.Model):
    slug = Name(max_length=60, unique=True, blank=False)
    created_at = models.DateTimeField(default=timezone.now)

    def __str__(self) -> str:
        return self.slug


class Membership(models.Model):
    project = models.ForeignKey(Project, models.CASCADE, related_name="memberships")
    user = models.ForeignKey(User, models.CASCADE, related_name="memberships")
    role = models.CharField(max_length=20, choices=Role)
    is_mapped = models.BooleanField(
        default=False, db_default=False, help_text="The provider's groups decide the role."
    )

    class Meta:
        constraints = [models.UniqueConstraint(fields=["project", "user"], name="one_role_per_project")]

    def __str__(self) -> str:
        return f"{self.user} in {self.project}"


class Identity(models.Model):
    """Who an account is at the OpenID Connect provider. Such an account has no password."""

    user = models.OneToOneField(User, models.CASCADE, related_name="identity")
    issuer = Name(max_length=500)
    subject = Name(max_length=255)
    groups = ExactJSON(default=list, help_text="The provider's groups at the last sign-in.")
    access_until = models.DateTimeField(help_text="Each sign-in at the provider moves it on.")

    class Meta:
        verbose_name_plural = "identities"
        constraints = [models.UniqueConstraint(fields=["issuer", "subject"], name="one_account_per_person")]

    def __str__(self) -> str:
        return f"{self.subject} at {self.issuer}"

    @property
    def has_run_out(self) -> bool:
        return _is_past(self.access_until)


def has_current_access(user: User) -> bool:
    """False for a deactivated account, and for one whose last single sign-on is too long ago."""
    return user.is_active and not _is_past(_end_of_access([user.pk]))


def _end_of_access(user_ids: list[int]) -> datetime | None:
    return min((each.access_until for each in fast_sql.rows(Identity, user=user_ids)), default=None)


def _is_past(end: datetime | None) -> bool:
    return end is not None and end <= timezone.now()


def is_linked(user: User) -> bool:
    return Identity.objects.filter(user=user.pk).exists()


class Token(models.Model):
    """A user's token, or with no user an agent's or an auditor's. Only its hash is stored."""

    project = models.ForeignKey(Project, models.CASCADE, related_name="tokens")
    user = models.ForeignKey(User, models.CASCADE, null=True, blank=True, related_name="tokens")
    owner = models.ForeignKey(
        User,
        models.SET_NULL,
        null=True,
        blank=True,
        related_name="owned_tokens",
        help_text="Counts as the starter of an agent token's runs.",
    )
    made_by = models.ForeignKey(User, models.CASCADE, null=True, blank=True, related_name="made_tokens")
    is_auditor = models.BooleanField(default=False, db_default=False)
    name = Name()
    digest = models.CharField(max_length=64, unique=True)
    hint = models.CharField(max_length=4, help_text="The token's last characters.")
    created_at = models.DateTimeField(default=timezone.now)

    def __str__(self) -> str:
        return f"{self.name} (…{self.hint})"

    @property
    def works_until(self) -> datetime | None:
        """A token lasts only as long as the single sign-on of its user, its owner and its maker."""
        return _end_of_access([each for each in (self.user_id, self.owner_id, self.made_by_id) if each])

    @property
    def has_run_out(self) -> bool:
        return _is_past(self.works_until)

    @staticmethod
    def digest_of(secret: str) -> str:
        return hashlib.sha256(secret.encode(errors="replace")).hexdigest()


@dataclass(frozen=True)
class Caller:
    """Who is acting, and in which project."""

    project: Project
    name: str
    role: str
    user: User | None = None
    token: Token | None = None

    @classmethod
    def system(cls, project: Project, name: str = "sayso") -> "Caller":
        """Sayso itself, or the operator at its command line. Having no user, it cannot answer."""
        return cls(project, name, Role.ADMIN)

    @classmethod
    def for_user(cls, user: User, project: Project, token: Token | None = None) -> "Caller | None":
        if user.is_superuser:
            role: str | None = Role.ADMIN
        else:
            membership = fast_sql.row(Membership, project=project.pk, user=user.pk)
            role = membership.role if membership else None
        return cls(project, user.username, role, user, token) if role and has_current_access(user) else None

    @classmethod
    def for_token(cls, secret: str, *, allow_auditor: bool = False) -> "Caller | None":
        """An auditor's token is no caller unless asked for, so a new route cannot forget to refuse it."""
        token = fast_sql.row(Token, digest=Token.digest_of(secret))
        if token is None or (token.is_auditor and not allow_auditor) or token.has_run_out:
            return None
        (token.project,) = fast_sql.rows(Project, id=token.project_id)
        if token.user_id:
            (token.user,) = fast_sql.rows(User, id=token.user_id)
        if token.user is None:
            return cls(token.project, token.name, AUDITOR if token.is_auditor else AGENT, token=token)
        return cls.for_user(token.user, token.project, token)

    @property
    def is_admin(self) -> bool:
        return self.role == Role.ADMIN

    @property
    def may_answer(self) -> bool:
        return self.role in ANSWERERS and self.user is not None

    @property
    def token_name(self) -> str:
        """An agent token's name, which owns what the token opens. Empty for people, whose tokens own none."""
        return self.name if self.role == AGENT else ""

    @property
    def label(self) -> str:
        """The name for use in a sentence, where a token must not be mistaken for a person."""
        return f"the token “{self.name}”" if self.token_name else self.name

    def reach(self, to_run: str = "") -> dict[str, Any]:
        """A filter for the runs or sessions that this caller may read and act on.

        For rows that belong to a run, `to_run` is the path to it, such as `invocation__`.
        """
        own = {f"{to_run}token_name": self.token_name} if self.token_name else {}
        return {"project": self.project.pk, **own}

    def reaches(self, token_name: str) -> bool:
        """Whether `reach` includes a row of this project that `token_name` owns."""
        return self.token_name in ("", token_name)

    @property
    def starter_id(self) -> int | None:
        """The user who counts as having started this caller's runs."""
        if self.user:
            return self.user.pk
        return self.token.owner_id if self.token else None

    def require(self, roles: tuple[str, ...], to: str) -> None:
        if self.role not in roles:
            you = "An agent token" if self.role == AGENT else f"The {self.role} role"
            raise Forbidden(f"{you} may not {to}. That takes one of: {', '.join(roles)}.")


def projects_of(user: User) -> models.QuerySet[Project]:
    projects = Project.objects.order_by("pk")
    return projects if user.is_superuser else projects.filter(memberships__user=user)
