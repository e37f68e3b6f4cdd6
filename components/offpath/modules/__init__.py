"""Networks, distributions and policies."""

from offpath.modules.vae import ConditionalVAE

__all__ = ["ConditionalVAE"]
