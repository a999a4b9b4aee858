from celery import shared_task
from django.db import connection

from reviews.notifications import deliveries
from reviews.screening.work import start_screening


@shared_task(name="reviews.deliver")
def deliver(target_id: int) -> None:
    try:
        deliveries.deliver(target_id)
    finally:
        connection.close()


@shared_task(name="reviews.screen")
def screen() -> None:
    try:
        start_screening()
    finally:
        connection.close()
