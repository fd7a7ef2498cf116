"""The event store: patients, and their events in Parquet shards."""
