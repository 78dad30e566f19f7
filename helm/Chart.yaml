apiVersion: v2
name: counterfoil
description: Applies events from Kafka to Postgres exactly once
type: application
version: 0.1.0
appVersion: 0.1.0
# For the preStop sleep, which needs no shell in the image.
kubeVersion: ">=1.30.0-0"
keywords: [kafka, postgres, exactly-once]
