"""Google Cloud: one project, with Compute Engine, Cloud Storage, IAM, Scheduler and Workflows."""
