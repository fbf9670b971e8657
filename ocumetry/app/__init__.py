"""The web app: a page for phones, over a JSON API that calls what the commands call."""
