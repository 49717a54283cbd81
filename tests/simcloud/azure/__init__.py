"""Azure: one subscription, with Resource Manager, scale sets, Blob on the real Azurite, Key Vault and Logic Apps."""
