"""What a VM's guest sees of its hardware, and the stand-ins for the programs that set that up."""

from dataclasses import dataclass

SHIMS = {
    **dict.fromkeys(["mdadm", "mkfs.ext4", "udevadm", "dkms", "nvidia-ctk", "usermod"], ""),
    "blkid": "exit 2",  # the disks are blank
    "mountpoint": 'for folder; do :; done; test -d "$folder"',
    "ip": 'cat "$HOME/addresses"',
}


@dataclass(frozen=True)
class Hardware:
    gpus: int = 0
    nvme_disks: int = 0
    nvme_model: str = "nvme_card"
    """Google's disks are found by their links, and Microsoft's by this."""
    subnets: tuple = ()
    """The range of each interface, in order."""
    rdma_ports: int = 0
    rdma_link: str = "Ethernet"

    def show_in(self, root, ports_down):
        for number in range(self.nvme_disks + 1):  # the first is the boot disk
            model = self.nvme_model if number else "nvme_card-pd"
            _write(root / f"sys/block/nvme{number}n1/device/model", model)
            if number and model == "nvme_card":
                _write(device := root / f"dev/nvme{number}n1", "")
                (links := root / "dev/disk/by-id").mkdir(parents=True, exist_ok=True)
                (links / f"google-local-nvme-ssd-{number - 1}").symlink_to(device)
        for number in range(self.rdma_ports):
            name = f"mlx5_ib{number}" if self.rdma_link == "InfiniBand" else f"mlx5_{number}"
            port = root / "sys/class/infiniband" / name / "ports/1"
            _write(port / "link_layer", self.rdma_link)
            _write(port / "state", "1: DOWN" if number < ports_down else "4: ACTIVE")
        # The kernel's order of the interfaces is not the template's.
        addresses = [
            f"{n + 2}: enp{n}s0    inet {block.rpartition('.')[0]}.2/32 scope global"
            for n, block in enumerate(self.subnets)
        ]
        _write(root / "home/addresses", "\n".join(["1: lo    inet 127.0.0.1/8 scope host lo", *reversed(addresses)]))


def _write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text + "\n")
