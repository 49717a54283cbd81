"""Components for Google Cloud: `workspace.GcpWorkspace` and `run.GcpRun`."""
