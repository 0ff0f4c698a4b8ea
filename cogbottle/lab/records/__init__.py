"""What a run stores: results, checkpoints and digests of its inputs."""
