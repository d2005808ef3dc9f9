"""The terms whose sum is a score. docs/architecture.md says how to add one."""
