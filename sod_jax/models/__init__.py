"""Models: what each MODEL argument means, and how it predicts, is stored and is exported."""
