"""Summaries of the chapter's records."""
