from celery import shared_task
from django.db import connection

from reviews.notifications import deliveries


@shared_task(name="reviews.deliver")
def deliver(target_id: int) -> None:
    try:
        deliveries.deliver(target_id)
    finally:
        connection.close()
