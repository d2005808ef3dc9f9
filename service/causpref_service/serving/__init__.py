"""The live model of one serving process, kept in step with the database."""
