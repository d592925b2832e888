"""A fit as one netCDF file."""
