"""The language server: what `check`, `explain` and `fmt` know, as you type."""
