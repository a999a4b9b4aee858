"""Every address of this app: its pages, then its API routes under /api/v1."""

from django.urls import path, re_path

from reviews.api import annotations as annotations_api
from reviews.api import answers as answers_api
from reviews.api import audit as audit_api
from reviews.api import batches as batches_api
from reviews.api import changes as changes_api
from reviews.api import evals as evals_api
from reviews.api import exports as exports_api
from reviews.api import rules as rules_api
from reviews.api import screening as screening_api
from reviews.views import (
    answering,
    bulk,
    datasets,
    evals,
    inbox,
    memory,
    notifications,
    queues,
    reports,
    rules,
    screening,
    slack,
)
from reviews.views.annotate import batches, saving, sheets

urlpatterns = [
    path("annotate/", batches.home, name="annotate"),
    path("annotate/quality/", batches.project_quality, name="annotate_quality"),
    path("annotate/batches/new/", batches.new_batch, name="new_batch"),
    path("annotate/batches/<int:id>/", batches.batch_page, name="batch"),
    path("annotate/batches/<int:id>/next/", batches.take_next, name="batch_next"),
    path("annotate/items/<int:id>/gold/", batches.gold, name="batch_item_gold"),
    path("annotate/runs/<uuid:id>/save/", saving.save, name="save_annotation"),
    path("annotate/runs/<uuid:id>/steps/<int:index>/", saving.correct, name="correct_step"),
    path("annotate/tasks/<int:id>/finish/", saving.finish, name="finish_task"),
    path("annotate/compare/<uuid:id>/<uuid:other>/save/", saving.choose, name="save_comparison"),
    path("annotate/runs/<uuid:id>/", sheets.run_page, name="annotate_run"),
    path("annotate/runs/<uuid:id>/history/", sheets.history, name="annotation_history"),
    path("annotate/runs/<uuid:id>/messages/<int:index>/", sheets.whole_message, name="annotate_message"),
    path("annotate/compare/<uuid:id>/<uuid:other>/", sheets.pair_page, name="annotate_pair"),
    path("annotate/tasks/<int:id>/", sheets.task_page, name="annotate_task"),
    path("inbox/<uuid:id>/panel/", answering.panel, name="request_panel"),
    path("inbox/<uuid:id>/answer/", answering.send_answer, name="request_answer"),
    path("inbox/<uuid:id>/status/", answering.status, name="request_status"),
    path("inbox/<uuid:id>/receipt/", answering.receipt, name="request_receipt"),
    path("inbox/<uuid:id>/withdraw/", answering.withdraw, name="request_withdraw"),
    path("inbox/<uuid:id>/comments/", answering.comments, name="request_comments"),
    path("inbox/<uuid:id>/assign/", answering.assign, name="request_assign"),
    path("audit/", reports.audit_page, name="audit"),
    path("audit/<int:id>/", reports.entry_detail, name="audit_entry"),
    re_path(r"^audit/export\.(?P<format>csv|jsonl)$", reports.export, name="audit_export"),
    path("inbox/bulk/", bulk.bulk, name="inbox_bulk"),
    path("datasets/", datasets.datasets, name="datasets"),
    path("datasets/download/", datasets.export, name="datasets_download"),
    path("datasets/snapshots/<int:id>/delete/", datasets.delete_snapshot, name="delete_snapshot"),
    path("datasets/snapshots/<int:id>/<str:file>", datasets.snapshot_file, name="snapshot_file"),
    path("evals/", evals.eval_list, name="evals"),
    path("evals/new/", evals.new_eval, name="new_eval"),
    path("evals/<int:id>/", evals.eval_page, name="eval"),
    path("evals/<int:id>/compare/", evals.compare_evals, name="compare_evals"),
    path("evals/cases/<int:id>/", evals.case_page, name="eval_case"),
    path("inbox/", inbox.inbox, name="inbox"),
    path("inbox/list/", inbox.listing, name="inbox_list"),
    path("inbox/next/", inbox.next_request, name="inbox_next"),
    path("inbox/release/", inbox.release, name="inbox_release"),
    path("inbox/<uuid:id>/", inbox.detail, name="request"),
    path("inbox/<uuid:id>/skip/", inbox.skip, name="request_skip"),
    path("inbox/<uuid:id>/claim/", inbox.claim, name="request_claim"),
    path("insights/", reports.insights_page, name="insights"),
    path("settings/memory/", memory.listing, name="memory"),
    path("settings/memory/<int:id>/", memory.change, name="change_memory"),
    path("settings/memory/lesson/<uuid:id>/", memory.lesson, name="lesson"),
    path("settings/notifications/", notifications.notifications, name="notifications"),
    path("settings/notifications/<int:id>/", notifications.change_target, name="change_target"),
    path("settings/notifications/deliveries/<int:id>/", notifications.send_again, name="send_delivery_again"),
    path("settings/slack/", slack.slack, name="slack"),
    path("settings/queues/", queues.groups_and_queues, name="queues"),
    path("settings/queues/new/", queues.new_queue, name="new_queue"),
    path("settings/queues/<int:id>/", queues.change_queue, name="change_queue"),
    path("settings/queues/groups/<int:id>/", queues.change_group, name="change_group"),
    path("rules/", rules.rule_list, name="rule_list"),
    path("rules/suggestions/", rules.suggestions, name="rule_suggestions"),
    path("rules/new/", rules.new_rule, name="new_rule"),
    path("rules/<int:id>/", rules.rule_page, name="rule"),
    path("rules/<int:id>/delete/", rules.delete_rule, name="delete_rule"),
    path("rules/<int:id>/resume/", rules.resume_rule, name="resume_rule"),
    path("settings/screening/", screening.screening_page, name="screening"),
    path("settings/screening/off/", screening.turn_off, name="turn_off_screening"),
    path("settings/screening/backtest/", screening.backtest, name="screening_backtest"),
]

routers = [
    annotations_api.router,
    answers_api.router,
    audit_api.router,
    batches_api.router,
    evals_api.router,
    changes_api.router,
    exports_api.router,
    rules_api.router,
    screening_api.router,
]
