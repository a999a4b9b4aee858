"""A snapshot's dataset card, in the form that the Hugging Face Hub reads."""

from reviews.datasets.formats import FORMATS
from reviews.datasets.report import describe
from reviews.models.snapshots import Snapshot
from runs.protocol import strict_json


def write_card(snapshot: Snapshot) -> str:
    recipe, format = snapshot.recipe, FORMATS[snapshot.format]
    filled = [split for split, file in snapshot.files.items() if file["rows"]]
    filters = [f"- {name}: `{strict_json.dumps(value)}`" for name, value in recipe["filters"].items()]
    lines = [
        "---",
        "configs:",
        "- config_name: default",
        "  data_files:",
        *(f"  - {{split: {split}, path: {split}.jsonl}}" for split in filled),
        "---",
        "",
        f"# {snapshot.name}",
        "",
        f"{format.purpose}. Columns: {format.columns}.",
        f"Exported from the Sayso project `{snapshot.project}` by {snapshot.created_by} "
        f"on {snapshot.created_at:%Y-%m-%d at %H:%M} UTC.",
        "",
        "Load a file with `sayso_client.datasets.load_export(path)`, which gives each column its type.",
        "",
        "## Files",
        "",
        "| File | Rows | Bytes | SHA-256 |",
        "|---|---|---|---|",
        *(
            f"| {split}.jsonl | {file['rows']:,} | {file['bytes']:,} | `{file['sha256']}` |"
            for split, file in snapshot.files.items()
        ),
        "",
        f"Split by session with seed {recipe['seed']} and a test share of {recipe['test_share']:g}. "
        "Forks and trials of one task stay together.",
        "",
        "## Filters",
        "",
        *(filters or ["None."]),
        "",
        "Duplicate rows are dropped. Secret arguments and well-known credentials are masked.",
        "",
        "## Sources",
        "",
        "Rows by agent:",
        "",
        *(f"- {agent}: {count:,}" for agent, count in snapshot.report["agents"].items()),
        *(line if line.startswith("- ") else f"\n{line}" for line in describe(snapshot.report)),
    ]
    return "\n".join(lines) + "\n"
