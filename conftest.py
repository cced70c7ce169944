"""Process-wide settings for the tests and the docstring examples."""

import os

from jaxsec.cli.runtime import quick_compile_flags

os.environ["XLA_FLAGS"] = f"{quick_compile_flags()} --xla_force_host_platform_device_count=2"
os.environ["OPENBLAS_NUM_THREADS"] = "1"  # two test workers share the cores
