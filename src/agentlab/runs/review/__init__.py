"""An independent review: one model request about a sealed run, saved beside its verdict."""
