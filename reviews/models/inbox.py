from django.contrib.auth.models import User
from django.db import models
from django.utils import timezone

from runs.models import HitlRequest
from runs.models.fields import Name, SafeText
from runs.models.masking import ANY, Masked, masks


class Claim(models.Model):
    """Who has a request open. Until it expires, others get other requests. It never blocks an answer."""

    request = models.OneToOneField(HitlRequest, models.CASCADE, primary_key=True, related_name="claim")
    user = models.ForeignKey(User, models.CASCADE, related_name="+")
    tab = Name(help_text="The browser tab that renews it. A tab holds one claim.")
    until = models.DateTimeField()

    def __str__(self) -> str:
        return f"{self.user} has {self.request_id}"


@masks(text=ANY)
class Comment(Masked):
    """What one reviewer tells the others about a request. The agent never reads it."""

    request = models.ForeignKey(HitlRequest, models.CASCADE, related_name="comments")
    author = Name()
    text = SafeText()
    created_at = models.DateTimeField(default=timezone.now)

    def __str__(self) -> str:
        return f"{self.author}: {self.text[:60]}"

    @property
    def run_id(self) -> object:
        return self.request.invocation_id
