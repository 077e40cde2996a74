"""The study of `twinrank.torch.compare`: a small transformer, in eight kinds of parallelism."""
