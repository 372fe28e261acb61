"""Logs, metrics, health checks and alert delivery, for every process that keeps running."""
