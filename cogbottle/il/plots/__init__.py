"""The chapter's figures and widgets."""
