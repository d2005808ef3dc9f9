"""Train up to a moment, then send the rest of the log through the model as a service would get it."""
