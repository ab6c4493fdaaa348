"""What a network computes, for any device: values, parameters and ops."""
