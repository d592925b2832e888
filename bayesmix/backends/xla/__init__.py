"""The XLA back end: for accelerators, meshes and whatever the native core lacks, and the oracle for its tests."""
