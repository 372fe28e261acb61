"""Kafka for the workers: clients, topics, groups, transactions, changelogs and dead letters."""
