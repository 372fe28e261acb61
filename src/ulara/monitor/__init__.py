"""Ranker health: what is measured, when it becomes an alert, and its history."""
