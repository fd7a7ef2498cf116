"""What the topic models share: their data, kernels, starts, fitting, sampling and choice of K."""
