"""From decisions and labels to rows: runs, verdicts, examples, then a format. Also snapshots."""
