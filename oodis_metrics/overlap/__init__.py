"""From boxes and masks to records. The modules that read pixels import torch; ``boxes`` does not."""
