"""Read-outs attached to CLIP's towers and to frozen backbones, and their files."""
