"""The diff of an `apply_changes` request, and the files that a reviewer leaves out of it."""

from collections import Counter
from functools import cached_property

from runs.hosted.workspace.proposals import approved_changes, proposal_of
from runs.hosted.workspace.tools import APPLY
from runs.models import HitlRequest
from runs.models.masking import unmasked
from runs.protocol.errors import Invalid
from runs.protocol.strict_json import Json
from runs.run_page.changes import QUESTION, ShownFile, show_files
from runs.workspace.changes import listed, name_of
from runs.workspace.store import changes_of

_TONES = {"changed": "", "added": "good", "deleted": "bad", "folder": ""}


class ProposedChanges:
    def __init__(self, hitl_request: HitlRequest) -> None:
        self.request, self.snapshot = hitl_request, proposal_of(hitl_request)
        self.changes = changes_of(self.snapshot)
        self.paths = listed(self.changes)

    @cached_property
    def files(self) -> list[ShownFile]:
        """All of them. They were checked to fit one page, but masking can make a text longer."""
        files: list[ShownFile] = []
        while len(files) < len(self.paths):
            files += show_files(self.request.invocation, self.changes, len(files), QUESTION)
        refused = self._left_out_before()
        for file in files:
            if file.diff.path in refused:
                file.diff.marks.append("left out before")
        return files

    def _left_out_before(self) -> set[str]:
        """The paths that a reviewer kept out of the session's earlier approvals, and has not let in since."""
        earlier = HitlRequest.objects.filter(
            invocation__session=self.request.invocation.session_id,
            tool_name=APPLY,
            created_at__lt=self.request.created_at,
        )
        paths: set[str] = set()
        for each in earlier.order_by("created_at"):
            if each.shows_changes and each.is_approved:
                shown = ProposedChanges(each)
                if shown.snapshot.folder == self.snapshot.folder:
                    paths = paths.difference(shown.paths) | {shown.paths[at] for at in shown.left_out}
        return paths

    @property
    def totals(self) -> list[tuple[str, int, str]]:
        """Each kind of change and each mark, with its count and its badge's tone."""
        diffs = [file.diff for file in self.files]
        counts = Counter(diff.verb for diff in diffs) + Counter(mark for diff in diffs for mark in diff.marks)
        return [(label, count, _TONES.get(label, "warn")) for label, count in counts.items()]

    @cached_property
    def left_out(self) -> set[int]:
        """The positions of the files that the request's current arguments leave out."""
        with unmasked():
            written = approved_changes(self.snapshot, self.request.arguments.get("leave_out", []))
        return {position for position, path in enumerate(self.paths) if path not in written}

    def read_positions(self, posted: list[str]) -> set[int]:
        """Boxes post positions, because a browser would change a line break in a name."""
        positions = {str(position): position for position in range(len(self.paths))}
        if not positions.keys() >= set(posted):
            raise Invalid("That is not one of the changed files.")
        return {positions[each] for each in posted}

    def edit_for(self, positions: set[int]) -> Json | None:
        """The arguments that leave out exactly these files, or None if the current ones do."""
        if positions == self.left_out:
            return None
        names = [name_of(self.paths[position]) for position in sorted(positions)]
        return self.request.arguments | {"leave_out": [*self.request.original_arguments["leave_out"], *names]}
