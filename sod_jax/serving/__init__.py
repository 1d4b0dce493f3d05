"""`sod serve`: the predictor behind HTTP, and a page to try it on."""
