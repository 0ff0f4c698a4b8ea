"""The lighter modules and batched convolutions that engines are built from."""
