"""What a machine boots from: the image's recipe, cloud-init, the systemd units and the first code to run."""

from trainctl_images.cloud_init import (
    BuilderConfig,
    NodeConfig,
    NodeHardware,
    render_builder_cloud_init,
    render_cloud_init,
)
from trainctl_images.recipe import Recipe

__all__ = ["BuilderConfig", "NodeConfig", "NodeHardware", "Recipe", "render_builder_cloud_init", "render_cloud_init"]
