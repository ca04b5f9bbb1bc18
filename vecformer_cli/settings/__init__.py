"""Every source of a setting, resolved into one frozen object."""
