"""Google Cloud. Only `stacks` imports Pulumi, and only `credentials` imports Google's SDK, both on first use."""
