"""Every feature against its fastest peer, through each interface: `python -m benchmarks`."""
