"""Programs written against a release keep working, and what it stored still opens. See README.md."""
