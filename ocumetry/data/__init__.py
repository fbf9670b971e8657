"""Images, masks, manifests and splits."""
