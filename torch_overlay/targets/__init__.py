"""Where a plan goes: an install, a checkout, a view, a wheel or a series of patch files."""
