"""Figures, HTML, Markdown and terminal text."""
