"""What every model stands on: the estimator protocol, input checks, errors and configuration."""
