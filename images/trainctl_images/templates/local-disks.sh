#!/bin/bash
# Joins the VM's local NVMe disks, and mounts them. What they hold outlives a reboot, and nothing else.
# Usage, as root: local-disks.sh FOLDER USER
set -euo pipefail
shopt -s nullglob
folder=$1 user=$2
if mountpoint --quiet "$folder"; then exit 0; fi

# The order of /dev/nvme* changes between boots, and the boot disk may be among them.
udevadm settle || true
disks=()
for link in /dev/disk/by-id/google-local-nvme-ssd-*; do
  [[ $link == *-part* ]] || disks+=("$(readlink --canonicalize "$link")")
done
for disk in /sys/block/nvme*; do
  if grep --quiet 'Microsoft NVMe Direct Disk' "$disk/device/model"; then disks+=("/dev/${disk##*/}"); fi
done
if [ "${#disks[@]}" = 0 ]; then
  echo "The VM shows no local NVMe disk."
  exit 1
fi

if [ "${#disks[@]}" -gt 1 ]; then
  if ! command -v mdadm >/dev/null; then
    apt-get update && DEBIAN_FRONTEND=noninteractive apt-get install --yes --no-install-recommends mdadm
  fi
  mdadm --assemble --scan || true
fi
if ! device=$(blkid --label trainctl); then
  device=${disks[0]}
  if [ "${#disks[@]}" -gt 1 ]; then
    device=/dev/md/trainctl
    mdadm --stop "$device" 2>/dev/null || true
    mdadm --create "$device" --run --level=0 --homehost=any --raid-devices="${#disks[@]}" "${disks[@]}"
  fi
  mkfs.ext4 -q -F -m 0 -L trainctl -E nodiscard "$device"
fi
mkdir --parents "$folder"
mount -o discard,noatime "$device" "$folder"
chown "$user" "$folder"
