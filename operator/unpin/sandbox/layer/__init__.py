"""An actor's writable layer: an ext4 image in its home, in which files keep their inode numbers."""
