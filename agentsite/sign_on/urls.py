from django.urls import path

from agentsite.sign_on import mapping_views, views

urlpatterns = [
    path("login/oidc/", views.start, name="oidc_start"),
    path("login/oidc/callback/", views.callback, name="oidc_callback"),
    path("settings/account/", views.link_account, name="link_account"),
    path("settings/sign-on/", mapping_views.mappings, name="mappings"),
    path("settings/sign-on/<int:id>/", mapping_views.change_mapping, name="change_mapping"),
    path("settings/sign-on/members/<int:id>/", mapping_views.follow_groups, name="follow_groups"),
]
