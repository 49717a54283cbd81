"""What a node boots from: cloud-init, the systemd unit and the bootstrap."""

from trainctl_images.cloud_init import NodeConfig, render_cloud_init

__all__ = ["NodeConfig", "render_cloud_init"]
