"""The learner and the fuser, and all that they need of Kafka and Redis."""
