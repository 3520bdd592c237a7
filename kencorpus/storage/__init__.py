"""Where bytes are kept: parquet shards, the hub, journals and model archives."""
