"""The one loop that runs plans: order, batching, retries and progress."""
