from django.db import migrations, models

import runs.models.fields


class Migration(migrations.Migration):
    dependencies = [
        ("runs", "0004_owners_of_stored_runs"),
    ]

    operations = [
        migrations.AddField(
            model_name="remoteagent",
            name="system_prompt",
            field=runs.models.fields.SafeText(blank=True, default=""),
        ),
        migrations.AddField(
            model_name="remoteagent",
            name="tools",
            field=runs.models.fields.ExactJSON(
                blank=True,
                help_text="In OpenAI's chat form. Null if neither they nor the prompt were stated.",
                null=True,
            ),
        ),
        migrations.AlterField(
            model_name="remoteagent",
            name="dialect",
            field=models.CharField(
                choices=[
                    ("auto", "Detect from each interrupt"),
                    ("spec", "AG-UI specification"),
                    ("langchain-batched", "LangChain middleware, batched"),
                    ("langchain-per-call", "LangChain middleware, per call"),
                    ("langchain-inbox", "LangChain Agent Inbox"),
                    ("langgraph", "Bare LangGraph interrupt()"),
                ],
                default="auto",
                max_length=20,
            ),
        ),
    ]
