"""Running trials on this machine, each of its GPUs or a cluster; and export."""
