from django.conf import settings
from django.urls import include, path

from agentsite.api import api
from agentsite.monitoring.health import healthz
from agentsite.monitoring.metrics import metrics
from runs.admin.site import site

urlpatterns = [
    path("", include("runs.urls")),
    path("", include("reviews.urls")),
    path("api/v1/", api.urls),
    path("admin/", site.urls),
    path("healthz", healthz, name="healthz"),
    path("metrics", metrics, name="metrics"),
]
if settings.SAYSO_OIDC_ISSUER:
    urlpatterns.append(path("", include("agentsite.sign_on.urls")))

handler400 = "runs.views.errors.bad_request"
handler404 = "runs.views.errors.not_found"
handler500 = "runs.views.errors.server_error"
