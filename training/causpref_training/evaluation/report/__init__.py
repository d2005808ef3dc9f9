"""Findings as a document, shown on a terminal or as one HTML page."""
