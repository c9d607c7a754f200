"""What the stages share: events and their wire form, settings, table schemas, Kafka clients."""
