"""Families of measurements that are not built on the normal distribution."""
