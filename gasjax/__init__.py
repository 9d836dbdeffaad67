"""Turn gas and chemical sensor readings into concentrations."""

import lazy_loader

# The public names are listed in __init__.pyi. They load on first use, so that the command line
# answers --help without importing JAX.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
__all__.remove("sklearn")  # `import *` must work without that extra
