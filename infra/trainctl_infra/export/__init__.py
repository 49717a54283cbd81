"""Writing a run as a project of its own, for a team's Pulumi or Terraform."""
