"""The one scheduling loop: order, batching, retries, checkpoint and progress."""
