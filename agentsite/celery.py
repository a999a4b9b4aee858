from celery import Celery

app = Celery("sayso", include=["runs.tasks", "reviews.tasks"])
app.config_from_object("django.conf:settings", namespace="CELERY")
app.set_default()  # Otherwise it is the current app of this thread alone.
