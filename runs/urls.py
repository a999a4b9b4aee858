"""Every URL of this app: pages, API routes under /api/v1, then long polls, streams and sockets."""

from django.urls import path

from runs.api import agents as agents_api
from runs.api import callbacks as callbacks_api
from runs.api import invocations as invocations_api
from runs.api import reporting as reporting_api
from runs.api import requests as requests_api
from runs.api import traces
from runs.consumers.agui import agui
from runs.consumers.long_poll import long_poll
from runs.consumers.sockets import ProjectSocket, RunSocket
from runs.views import agents, members, retention, run_list, sessions, signin
from runs.views.connect import client_download, setup
from runs.views.run import blocks, changes, compare, controls, fork, reading, records

urlpatterns = [
    path("settings/connect/", setup.connect, name="connect"),
    path("settings/connect/status/", setup.status, name="connect_status"),
    path("client/sayso-client.zip", client_download.download, name="client_download"),
    path("settings/agents/", agents.agents, name="agents"),
    path("settings/agents/<int:id>/", agents.change_agent, name="change_agent"),
    path("calls/<uuid:id>/traceback/", blocks.traceback, name="call_traceback"),
    path("calls/<uuid:id>/authorize/", blocks.authorize, name="call_authorize"),
    path("settings/members/", members.members, name="members"),
    path("settings/members/<int:id>/", members.change_member, name="change_member"),
    path("settings/members/superusers/", members.change_superusers, name="change_superusers"),
    path("projects/new/", members.new_project, name="new_project"),
    path("settings/tokens/", members.tokens, name="tokens"),
    path("settings/tokens/<int:id>/revoke/", members.revoke_token, name="revoke_token"),
    path("settings/password/", members.password, name="password"),
    path("runs/<uuid:id>/delete/", retention.delete_run, name="run_delete"),
    path("sessions/<uuid:id>/delete/", retention.delete_session, name="session_delete"),
    path("settings/retention/", retention.preview, name="retention"),
    path("settings/retention/prune/", retention.prune, name="prune"),
    path("runs/<uuid:id>/fold/", blocks.fold, name="run_fold"),
    path("runs/<uuid:id>/block/", blocks.block_page, name="run_block"),
    path("runs/<uuid:id>/image/", blocks.image, name="run_image"),
    path("runs/<uuid:id>/compare/", compare.compare, name="run_compare"),
    path("runs/<uuid:id>/pause/", controls.act, {"verb": "pause"}, name="run_pause"),
    path("runs/<uuid:id>/resume/", controls.act, {"verb": "resume"}, name="run_resume"),
    path("runs/<uuid:id>/abort/", controls.act, {"verb": "abort"}, name="run_abort"),
    path("runs/<uuid:id>/retry/", controls.act, {"verb": "retry"}, name="run_retry"),
    path("runs/<uuid:id>/steer/", controls.steer, name="run_steer"),
    path("runs/<uuid:id>/follow-up/", controls.follow_up, name="run_follow_up"),
    path("runs/<uuid:id>/fork/", fork.fork_page, name="run_fork"),
    path("runs/<uuid:id>/changes/", changes.changes_page, name="run_changes"),
    path("runs/<uuid:id>/revert/", changes.revert, name="run_revert"),
    path("runs/<uuid:id>/", reading.run_page, name="run"),
    path("runs/<uuid:id>/jump/", reading.jump, name="run_jump"),
    path("runs/<uuid:id>/replay/", reading.replay, name="run_replay"),
    path("runs/<uuid:id>/steps/", records.steps, name="run_steps"),
    path("runs/<uuid:id>/steps/<int:call_id>/", records.step, name="run_step"),
    path("runs/<uuid:id>/details/", records.details, name="run_details"),
    path("runs/<uuid:id>/events/", records.events, name="run_events"),
    path("runs/<uuid:id>/markdown/", records.markdown, name="run_markdown"),
    path("runs/", run_list.run_list, name="run_list"),
    path("runs/start/", run_list.start, name="start_run"),
    path("sessions/<uuid:id>/", sessions.session_page, name="session"),
    path("", signin.home, name="home"),
    path("access/", signin.check_access, name="check_access"),
    path("login/", signin.login_page, name="login"),
    path("login/link/<int:user_id>/<token>/", signin.enter_by_link, name="enter_by_link"),
    path("logout/", signin.logout_page, name="logout"),
    path("setup/<token>/", signin.setup, name="setup"),
    path("demo/<int:user_id>/<token>/", signin.enter_demo, name="enter_demo"),
    path("runs/import/", run_list.uploads, name="uploads"),
    path("uploads/<uuid:id>/stop/", run_list.stop_import, name="stop_upload"),
    path(traces.PATH.removeprefix("/"), traces.export, name="export_traces"),
]

routers = [
    agents_api.router,
    callbacks_api.router,
    invocations_api.router,
    reporting_api.router,
    requests_api.router,
]

# These stay open, so they are served on the event loop and not in one of Django's threads.
waiting_urlpatterns = [
    path("api/v1/agui/<agent>", agui, name="agui_stream"),  # type: ignore[arg-type]
    path("api/v1/requests/<hitl_id>", long_poll, name="long_poll"),  # type: ignore[arg-type]
]
socket_urlpatterns = [
    path("ws/projects/<slug>/", ProjectSocket.as_asgi(), name="project_socket"),
    path("ws/runs/<uuid:id>/", RunSocket.as_asgi(), name="run_socket"),
]
