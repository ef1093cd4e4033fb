"""Results on disk, in Zarr."""
