"""Azure. Only `stacks` imports Pulumi, and only `credentials` imports Microsoft's SDK, both on first use."""
