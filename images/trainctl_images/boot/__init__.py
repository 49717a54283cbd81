"""The first code on a VM. It travels in cloud-init, and runs on the image's Python with the standard library alone."""
