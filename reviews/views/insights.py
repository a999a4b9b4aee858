from django.http import HttpResponse
from django.shortcuts import render

from reviews.reports.insights import OUTCOMES, PERIODS, insights
from runs.models.access import ANSWERERS
from runs.protocol.errors import Invalid
from runs.views.pages import PageRequest, page


@page(ANSWERERS)
def insights_page(request: PageRequest) -> HttpResponse:
    period = PERIODS.get(request.GET.get("period", "7d"))
    if period is None:
        raise Invalid(f"must be one of: {', '.join(PERIODS)}", field="period")
    columns = {"agent": "agent", "tool": "tool_name"}
    only = {column: request.GET[name] for name, column in columns.items() if request.GET.get(name)}
    figures = insights(request.caller.project.requests.filter(**only), period)
    context = {"periods": PERIODS, "period": period, "outcomes": OUTCOMES, "only": only}
    return render(request, "insights/page.html", figures | context)
