"""The TorchMetrics classes: one base that knows TorchMetrics, and a small subclass for each metric."""
