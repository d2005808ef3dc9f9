"""The truth: users, items, events, versions and jobs, in SQLite or PostgreSQL."""
