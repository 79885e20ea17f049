"""What to run and where: the options, the target, accelerators, manifests and Pathways. Private."""
