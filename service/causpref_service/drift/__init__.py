"""Notice when the users who ask are no longer like the users who were trained on."""
