from celery import Celery

app = Celery("sayso", include=["runs.tasks", "reviews.tasks"])
app.config_from_object("django.conf:settings", namespace="CELERY")
app.set_default()  # Otherwise only this thread would use this app.
