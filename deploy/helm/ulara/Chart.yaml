apiVersion: v2
name: ulara
description: Streaming rank aggregation on Kafka and Redis
type: application
version: 0.3.0
appVersion: 0.3.0
kubeVersion: ">=1.27.0-0"
