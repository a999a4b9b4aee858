"""What the groups of an OpenID Connect provider give in each project."""

from django.contrib.auth.models import User
from django.db import models

from reviews.models.groups import Group
from runs.models import Project, Role
from runs.models.fields import Name


class GroupMapping(models.Model):
    project = models.ForeignKey(Project, models.CASCADE, related_name="group_mappings", db_index=False)
    provider_group = Name(blank=False)
    role = models.CharField(max_length=20, choices=Role)
    review_groups = models.ManyToManyField(Group, related_name="+", blank=True)

    class Meta:
        ordering = ["provider_group"]
        constraints = [
            models.UniqueConstraint(fields=["project", "provider_group"], name="one_mapping_per_group")
        ]

    def __str__(self) -> str:
        return self.provider_group


class MappedGroupMember(models.Model):
    """Marks a user whom a mapping put in a review group. A mapping takes out only such users."""

    group = models.ForeignKey(Group, models.CASCADE, related_name="+", db_index=False)
    user = models.ForeignKey(User, models.CASCADE, related_name="+")

    class Meta:
        constraints = [models.UniqueConstraint(fields=["group", "user"], name="one_mark_per_group_member")]
