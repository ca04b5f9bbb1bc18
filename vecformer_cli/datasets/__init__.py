"""Named benchmarks, files, splits and feature encoding."""
