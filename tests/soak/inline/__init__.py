"""Generated programs that must do the same with `Inline` and `inline=True` as without."""
