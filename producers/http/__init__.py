"""`lookback serve`: images, labels and Label Studio's webhooks come over HTTP, and go to Kafka."""
