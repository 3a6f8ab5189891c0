"""What crosses the network: messages, signatures and the HTTP client."""
