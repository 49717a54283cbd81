"""Google Cloud. Only `programs` imports Pulumi, and only `credentials` imports Google's SDK, both on first use."""
