"""What an agent remembers from one session to the next."""

from django.db import models
from django.utils import timezone

from runs.models.access import Project
from runs.models.fields import Name, SafeText
from runs.models.fulltext import Term, best_matches, words_in
from runs.models.invocations import Invocation
from runs.models.masking import ANY, Masked, masks
from runs.models.requests import HitlRequest

MOST_WORDS = 64
# Nearly every memory holds one of these, so they would match all and rank none.
COMMON_WORDS = frozenset(
    words_in(
        "a an and are as at be but by can do does for from had has have how i if in is it its me my of on or "
        "our s so t that the their them then there they this to us was we were what when which who will with "
        "would you your"
    )
)


@masks(text=ANY)
class Memory(Masked):
    project = models.ForeignKey(Project, models.CASCADE, related_name="memories", db_index=False)
    agent = Name()
    text = SafeText()
    invocation = models.ForeignKey(
        Invocation, models.SET_NULL, null=True, blank=True, related_name="memories"
    )
    request = models.ForeignKey(HitlRequest, models.SET_NULL, null=True, blank=True, related_name="memories")
    author = Name()
    created_at = models.DateTimeField(default=timezone.now)
    updated_at = models.DateTimeField(default=timezone.now)

    class Meta:
        verbose_name_plural = "memories"
        indexes = [models.Index(fields=["project", "agent", "-id"])]

    def __str__(self) -> str:
        return self.text[:60]


def search_memories(memories: models.QuerySet[Memory], text: str, limit: int = 10) -> list[Memory]:
    """Those of `memories` that share any word with `text`, the most relevant first."""
    words = [word for word in dict.fromkeys(words_in(text.lower())) if word not in COMMON_WORDS]
    return best_matches(memories, [Term((word,)) for word in words[:MOST_WORDS]], limit)
