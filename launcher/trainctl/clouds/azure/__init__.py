"""Azure. Only `programs` imports Pulumi, and only `credentials` imports Microsoft's SDK, both on first use."""
